"""A TFX component that fits a policy on the Evaluator's output, appends it, and blesses it."""

from tfx_components.artifacts import PolicyArtifact, ReportArtifact
from tfx_components.component import RandomizedThresholdOptimizer
from tfx_components.eval_config import with_rto_histograms
from tfx_components.resolver import LastBlessedStrategy

__all__ = [
    "LastBlessedStrategy",
    "PolicyArtifact",
    "RandomizedThresholdOptimizer",
    "ReportArtifact",
    "with_rto_histograms",
]
