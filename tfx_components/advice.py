"""The line of the Evaluator's config that an error recommends."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from rto_tf.core.messages import Message
from rto_tf.core.options import Options

_ORDER = ("score_type", "score_range", "two_columns", "output_name", "score_column")


@dataclasses.dataclass(frozen=True)
class ConfigLine:
    """A call of `with_rto_histograms`. An argument that only the user can know is `...`."""

    features: tuple[str, ...]
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def suiting(cls, features: tuple[str, ...], options: Options) -> ConfigLine:
        """Returns the call that a component with these options needs."""
        kind = None if options.score_type == Options.score_type else options.score_type
        ends = options.score_range or (None if options.scale.usual_range else ...)
        return cls(features, {"score_type": kind, "score_range": ends})

    def but(self, **arguments: Any) -> ConfigLine:
        """Returns the call with these arguments set, or left out where they are None."""
        return ConfigLine(self.features, {**self.arguments, **arguments})

    @property
    def message(self) -> Message:
        """The call, as the user would type it."""
        given = ((name, self.arguments.get(name)) for name in _ORDER)
        return Message(
            "eval_config=with_rto_histograms(eval_config, group_features={features}{others})",
            features=[*self.features],
            others="".join(f", {name}={_typed(v)}" for name, v in given if v is not None),
        )


def _typed(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return "…" if value is ... else repr(value)
