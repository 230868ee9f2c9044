"""Measurements of a model, its data and its optimizer. Each leaves all three as they were."""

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
from rushlight.diagnose.giveaways import TargetLeaks, target_leaks
from rushlight.diagnose.measurement import Measurement
from rushlight.diagnose.rows import Rows
from rushlight.diagnose.finite_differences import GradientCheck, gradient_check
from rushlight.diagnose.leakage import BatchLeakage, batch_leakage
from rushlight.diagnose.missing import MissingGradients, missing_gradients
from rushlight.diagnose.noise import GradientNoise, gradient_noise
from rushlight.diagnose.non_finite import NonFinite, first_non_finite
from rushlight.diagnose.overview import Summary, summary
from rushlight.diagnose.rate_range import LearningRateRange, learning_rate_range
from rushlight.diagnose.scales import LayerScales, layer_scales
from rushlight.diagnose.steps import ClippingRate, UpdateRatios, clipping_rate, update_ratios
from rushlight.diagnose.units import UnitHealth, unit_health

__all__ = [
    "GradientCheck",
    "gradient_check",
    "BatchLeakage",
    "batch_leakage",
    "MissingGradients",
    "missing_gradients",
    "GradientNoise",
    "gradient_noise",
    "NonFinite",
    "first_non_finite",
    "Summary",
    "summary",
    "LearningRateRange",
    "learning_rate_range",
    "LayerScales",
    "layer_scales",
    "ClippingRate",
    "UpdateRatios",
    "clipping_rate",
    "update_ratios",
    "UnitHealth",
    "unit_health",
    "BiasVariance",
    "BiasVarianceSweep",
    "Duplicates",
    "GeneralisationGap",
    "LearningCurves",
    "Measurement",
    "Rows",
    "Shift",
    "SizeCurve",
    "TargetLeaks",
    "bias_variance",
    "bias_variance_sweep",
    "duplicates",
    "generalisation_gap",
    "learning_curves",
    "shift",
    "size_curve",
    "target_leaks",
]
