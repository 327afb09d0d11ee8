"""The component's inputs, outputs and parameters, and how its options travel to the executor."""

from __future__ import annotations

import json
import numbers
from collections.abc import Mapping
from typing import Any, ClassVar

from tfx.dsl.placeholder.placeholder import Placeholder
from tfx.orchestration.data_types import RuntimeParameter
from tfx.types import ComponentSpec, standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from rto_tf.core.options import OPTION_NAMES
from rto_tf.core.review.limits import LIMITS
from tfx_components.artifacts import PolicyArtifact, ReportArtifact

FIT_OPTIONS = (*OPTION_NAMES, "solver", "seed")
EXPORT_OPTIONS = ("key_feature", "feature_dtypes", "score_output", "signatures", "mode")

# Every runner carries a number or a text. So lists and dicts go as JSON, a range goes as two
# numbers, and a seed goes as text, since Vertex AI would round it to a double.
_AS_JSON = ("group_features", "feature_dtypes", "score_output", "signatures")
_RANGE_ENDS = ("output_low", "output_high")
_SEEDS = ("seed", "decision_seed")
_NAMES = ("group_features", "examples_split", *FIT_OPTIONS, *EXPORT_OPTIONS, *LIMITS, *_RANGE_ENDS)


class RandomizedThresholdOptimizerSpec(ComponentSpec):
    """See `RandomizedThresholdOptimizer`."""

    PARAMETERS: ClassVar[dict[str, ExecutionParameter]] = {
        name: ExecutionParameter(type=(str, int, float), optional=True)
        for name in _NAMES
        if name != "output_range"
    }
    INPUTS: ClassVar[dict[str, ChannelParameter]] = {
        # Not "model": TFX refuses an input and an output of one name.
        "base_model": ChannelParameter(type=standard_artifacts.Model),
        "evaluation": ChannelParameter(type=standard_artifacts.ModelEvaluation),
        "model_blessing": ChannelParameter(type=standard_artifacts.ModelBlessing, optional=True),
        "examples": ChannelParameter(type=standard_artifacts.Examples, optional=True),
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
    if (ends := values.pop("output_range", None)) is not None:
        values.update(zip(_RANGE_ENDS, ends, strict=True))
    return {name: _carried(name, value) for name, value in values.items() if value is not None}


def from_properties(properties: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `to_properties`, once the runner has filled in the runtime parameters."""
    options = {name: properties[name] for name in _NAMES if properties.get(name) is not None}
    for name, value in options.items():
        if name in _AS_JSON:
            options[name] = json.loads(value)
        elif name in _SEEDS and str(value).removesuffix(".0").isdecimal():
            options[name] = int(value)
    ends = tuple(options.pop(name, None) for name in _RANGE_ENDS)
    return options if ends == (None, None) else {**options, "output_range": ends}


def _carried(name: str, value: Any) -> Any:
    if name in _AS_JSON:
        # A tf.DType goes by its name, and a set as a list.
        return json.dumps(
            value, sort_keys=True, default=lambda v: getattr(v, "name", 0) or sorted(v)
        )
    if isinstance(value, numbers.Real):
        return str(value) if name in _SEEDS else float(value)
    return value
