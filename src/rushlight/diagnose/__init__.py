"""Measurements of a model, its data and its optimizer. Each leaves all three as they were."""

from rushlight.diagnose.checking import check
from rushlight.diagnose.curves import (
    GeneralisationGap,
    LearningCurves,
    SizeCurve,
    generalisation_gap,
    learning_curves,
    size_curve,
)
from rushlight.diagnose.decomposition import BiasVariance, BiasVarianceSweep, bias_variance, bias_variance_sweep
from rushlight.diagnose.distributions import Shift, shift
from rushlight.diagnose.duplication import Duplicates, duplicates
from rushlight.diagnose.findings import Diagnosis, Finding
from rushlight.diagnose.finite_differences import GradientCheck, gradient_check
from rushlight.diagnose.giveaways import TargetLeaks, target_leaks
from rushlight.diagnose.leakage import BatchLeakage, batch_leakage
from rushlight.diagnose.measurement import Measurement
from rushlight.diagnose.missing import MissingGradients, missing_gradients
from rushlight.diagnose.noise import GradientNoise, gradient_noise
from rushlight.diagnose.non_finite import NonFinite, first_non_finite
from rushlight.diagnose.overview import Summary, summary
from rushlight.diagnose.rate_range import LearningRateRange, learning_rate_range
from rushlight.diagnose.rows import Rows
from rushlight.diagnose.scales import LayerScales, layer_scales
from rushlight.diagnose.steps import ClippingRate, UpdateRatios, clipping_rate, update_ratios
from rushlight.diagnose.units import UnitHealth, unit_health

__all__ = [
    "BatchLeakage",
    "BiasVariance",
    "BiasVarianceSweep",
    "ClippingRate",
    "Diagnosis",
    "Duplicates",
    "Finding",
    "GeneralisationGap",
    "GradientCheck",
    "GradientNoise",
    "LayerScales",
    "LearningCurves",
    "LearningRateRange",
    "Measurement",
    "MissingGradients",
    "NonFinite",
    "Rows",
    "Shift",
    "SizeCurve",
    "Summary",
    "TargetLeaks",
    "UnitHealth",
    "UpdateRatios",
    "batch_leakage",
    "bias_variance",
    "bias_variance_sweep",
    "check",
    "clipping_rate",
    "duplicates",
    "first_non_finite",
    "generalisation_gap",
    "gradient_check",
    "gradient_noise",
    "layer_scales",
    "learning_curves",
    "learning_rate_range",
    "missing_gradients",
    "shift",
    "size_curve",
    "summary",
    "target_leaks",
    "unit_health",
    "update_ratios",
]
