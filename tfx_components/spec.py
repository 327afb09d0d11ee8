"""The component's inputs, outputs and parameters, and how its options travel to the executor."""

from __future__ import annotations

import json
import numbers
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from tfx.dsl.placeholder.placeholder import Placeholder
from tfx.orchestration.data_types import RuntimeParameter
from tfx.types import ComponentSpec, standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from rto_tf.core.attachments import read_score_column
from rto_tf.core.data.regrouping import Regrouping
from rto_tf.core.metadata import read_metadata
from rto_tf.core.options import OPTION_NAMES
from rto_tf.core.review.limits import LIMITS
from tfx_components.artifacts import PolicyArtifact, ReportArtifact

FIT_OPTIONS = (*OPTION_NAMES, "solver", "seed")
EXPORT_OPTIONS = (
    *("key_feature", "feature_dtypes", "score_output", "score_column"),
    *("prefix", "signatures", "mode"),
)

# Every runner carries a number or a text. So lists and dicts go as JSON, a range goes as two
# numbers, a flag goes as 0 or 1, and a seed goes as text, since Vertex AI would round it.
_AS_JSON = (
    *("group_features", "feature_dtypes", "score_output", "score_column"),
    *("signatures", "within", "regroup", "metadata"),
)
_RANGES = {
    "output_range": ("output_low", "output_high"),
    "score_range": ("score_low", "score_high"),
}
_FLAGS = ("level_up",)
_SEEDS = ("seed", "decision_seed")
_RANGE_ENDS = tuple(end for ends in _RANGES.values() for end in ends)
_NUMBERS = ("epsilon", "gamma", "cutoff", "min_ratio", *LIMITS, *_RANGE_ENDS, *_FLAGS)
_NAMES = ("group_features", "examples_split", *FIT_OPTIONS, *EXPORT_OPTIONS, *LIMITS, *_RANGE_ENDS)


def _types_of(name: str) -> type | tuple[type, ...]:
    if name in (*_SEEDS, "rho"):
        return str, int, float
    return (int, float) if name in _NUMBERS else str


class RandomizedThresholdOptimizerSpec(ComponentSpec):
    """See `RandomizedThresholdOptimizer`."""

    PARAMETERS: ClassVar[dict[str, ExecutionParameter]] = {
        name: ExecutionParameter(type=_types_of(name), optional=True)
        for name in _NAMES
        if name not in _RANGES
    }
    INPUTS: ClassVar[dict[str, ChannelParameter]] = {
        # Not "model": TFX refuses an input and an output of one name.
        "base_model": ChannelParameter(type=standard_artifacts.Model),
        "evaluation": ChannelParameter(type=standard_artifacts.ModelEvaluation),
        "model_blessing": ChannelParameter(type=standard_artifacts.ModelBlessing, optional=True),
        "examples": ChannelParameter(type=standard_artifacts.Examples, optional=True),
        "schema": ChannelParameter(type=standard_artifacts.Schema, optional=True),
    }
    OUTPUTS: ClassVar[dict[str, ChannelParameter]] = {
        "model": ChannelParameter(type=standard_artifacts.Model),
        "policy": ChannelParameter(type=PolicyArtifact),
        "blessing": ChannelParameter(type=standard_artifacts.ModelBlessing),
        "report": ChannelParameter(type=ReportArtifact),
    }


def is_deferred(value: Any) -> bool:
    """Says whether a value, or an end of a range, is not known until the pipeline runs."""
    parts = value if isinstance(value, tuple | list) else [value]
    return any(isinstance(part, RuntimeParameter | Placeholder) for part in parts)


def to_properties(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the component's options as execution properties. None is left out."""
    values = dict(options)
    for name, names_of_ends in _RANGES.items():
        if (ends := values.pop(name, None)) is not None:
            values.update(zip(names_of_ends, ends, strict=True))
    # JSON would spell a value to merge, such as True, in its own way.
    values["regroup"] = Regrouping(values.get("regroup")).stored()
    values["metadata"] = dict(read_metadata(values.get("metadata"))) or None
    values["score_column"] = read_score_column(values.get("score_column"))
    return {name: _carried(name, value) for name, value in values.items() if value is not None}


def from_properties(properties: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `to_properties`, once the runner has filled in the runtime parameters."""
    options = {name: properties[name] for name in _NAMES if properties.get(name) is not None}
    for name, value in options.items():
        if name in _AS_JSON:
            options[name] = json.loads(value)
        elif name in _SEEDS and str(value).removesuffix(".0").isdecimal():
            options[name] = int(value)
        elif name in _FLAGS and value in (0, 1):
            options[name] = bool(value)
    for name, names_of_ends in _RANGES.items():
        ends = tuple(options.pop(end, None) for end in names_of_ends)
        if ends != (None, None):
            options[name] = ends
    return options


def _carried(name: str, value: Any) -> Any:
    if name in _AS_JSON:
        # A tf.DType goes by its name, and a set as a list.
        return json.dumps(
            value, sort_keys=True, default=lambda v: getattr(v, "name", 0) or sorted(v)
        )
    if isinstance(value, numbers.Real | np.bool_):
        return str(value) if name in _SEEDS else float(value)
    return value
