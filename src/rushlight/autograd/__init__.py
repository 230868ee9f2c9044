"""Differentiation, under PyTorch's module path."""

from rushlight.autograd import function, functional
from rushlight.autograd.variable import Variable
from rushlight.core.anomaly import detect_anomaly, set_detect_anomaly
from rushlight.core.function import Function
from rushlight.core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from rushlight.core.gradcheck import GradcheckError, gradcheck, gradgradcheck
from rushlight.core.gradients import backward, grad

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "function",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
