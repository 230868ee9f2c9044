"""Measurements of a model, its data and its optimizer. Each leaves all three as they were."""

from rushlight.diagnose.attention import AttentionMaps, attention_maps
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
from rushlight.diagnose.features import Filters, TopPatches, filters, top_patches
from rushlight.diagnose.findings import Diagnosis, Finding
from rushlight.diagnose.finite_differences import GradientCheck, gradient_check
from rushlight.diagnose.gating import Gates, gates
from rushlight.diagnose.giveaways import TargetLeaks, target_leaks
from rushlight.diagnose.jacobian import JacobianSpectrum, jacobian_spectrum
from rushlight.diagnose.leakage import BatchLeakage, batch_leakage
from rushlight.diagnose.lengths import ErrorByLength, error_by_length
from rushlight.diagnose.lookahead import Causality, causality
from rushlight.diagnose.measurement import Measurement
from rushlight.diagnose.missing import MissingGradients, missing_gradients
from rushlight.diagnose.noise import GradientNoise, gradient_noise
from rushlight.diagnose.non_finite import NonFinite, first_non_finite
from rushlight.diagnose.overview import Summary, summary
from rushlight.diagnose.padding import PaddingInvariance, padding_invariance
from rushlight.diagnose.rate_range import LearningRateRange, learning_rate_range
from rushlight.diagnose.receptive import EffectiveField, ReceptiveField, effective_receptive_field, receptive_field
from rushlight.diagnose.replay import NotApplicable
from rushlight.diagnose.rows import Rows
from rushlight.diagnose.scales import LayerScales, layer_scales
from rushlight.diagnose.shifts import Equivariance, ShiftConsistency, equivariance, shift_consistency
from rushlight.diagnose.steps import ClippingRate, UpdateRatios, clipping_rate, update_ratios
from rushlight.diagnose.through_time import GradientByLag, Truncation, gradient_by_lag, truncation
from rushlight.diagnose.units import UnitHealth, unit_health
from rushlight.diagnose.weights import WeightSizes, weight_sizes

__all__ = [
    "AttentionMaps",
    "BatchLeakage",
    "BiasVariance",
    "BiasVarianceSweep",
    "Causality",
    "ClippingRate",
    "Diagnosis",
    "Duplicates",
    "EffectiveField",
    "Equivariance",
    "ErrorByLength",
    "Filters",
    "Finding",
    "Gates",
    "GeneralisationGap",
    "GradientByLag",
    "GradientCheck",
    "GradientNoise",
    "JacobianSpectrum",
    "LayerScales",
    "LearningCurves",
    "LearningRateRange",
    "Measurement",
    "MissingGradients",
    "NonFinite",
    "NotApplicable",
    "PaddingInvariance",
    "ReceptiveField",
    "Rows",
    "Shift",
    "ShiftConsistency",
    "SizeCurve",
    "Summary",
    "TargetLeaks",
    "TopPatches",
    "Truncation",
    "UnitHealth",
    "UpdateRatios",
    "WeightSizes",
    "attention_maps",
    "batch_leakage",
    "bias_variance",
    "bias_variance_sweep",
    "causality",
    "check",
    "clipping_rate",
    "duplicates",
    "effective_receptive_field",
    "equivariance",
    "error_by_length",
    "filters",
    "first_non_finite",
    "gates",
    "generalisation_gap",
    "gradient_by_lag",
    "gradient_check",
    "gradient_noise",
    "jacobian_spectrum",
    "layer_scales",
    "learning_curves",
    "learning_rate_range",
    "missing_gradients",
    "padding_invariance",
    "receptive_field",
    "shift",
    "shift_consistency",
    "size_curve",
    "summary",
    "target_leaks",
    "top_patches",
    "truncation",
    "unit_health",
    "update_ratios",
    "weight_sizes",
]
