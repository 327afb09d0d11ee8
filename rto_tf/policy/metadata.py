"""A user's own notes on a policy or a measurement, such as the model's name and version."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from rto_tf.base.frozen import FrozenMapping
from rto_tf.base.messages import InputError
from rto_tf.data.values import is_name

Note: TypeAlias = str | int | float | bool


def read_metadata(metadata: Any) -> FrozenMapping[str, Note]:
    """Returns {name: note}, in order of name. None gives no notes."""
    given = {} if metadata is None else metadata
    if isinstance(given, Mapping) and all(map(is_name, given)):
        notes = {name: given[name] for name in sorted(given)}
        notes = {name: v.item() if isinstance(v, np.generic) else v for name, v in notes.items()}
        if all(map(_is_note, notes.values())):
            return FrozenMapping(notes)
    raise InputError(
        "{@metadata} must be a dict from names to text, finite numbers or booleans, such as "
        '{{"model": "v7"}}; got {given!r}. Convert any other value, such as a date, to text.',
        given=given,
    )


def _is_note(value: Any) -> bool:
    if isinstance(value, str):
        return not value or is_name(value)
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
