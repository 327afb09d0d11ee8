"""The type and shape in which a fit met each group and the key, which an export then takes.

A layer keeps them in its weight `input_types`, so that they go wherever its thresholds go. Each row
of that weight is one input: a hash of its name, TensorFlow's number for its type, and the rank of
one of its rows. A row of zeros holds no input.
"""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from rto_tf.data.columns import factorize
from rto_tf.data.values import dtype_of, is_missing
from rto_tf.layers.state import LayerState

# The shape of one row of an input, and its type where that is known.
Spec = tuple[tuple[int | None, ...], str | None]


def type_of_values(name: str, column: Any) -> str | None:
    """Returns the type of a column's values, whatever holds them. None if nothing shows it."""
    dtype = getattr(column, "dtype", None)
    if hasattr(dtype, "categories"):
        return type_of_values(name, column.dtype.categories)
    # A nullable column of pandas names the type of the values that it has.
    dtype = getattr(dtype, "numpy_dtype", dtype)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return dtype.name
    values = [value for value in factorize(name, column).levels if not is_missing(value)]
    if not values:
        return None
    value_type = dtype_of(values)
    if value_type == "int64" and not -(2**63) <= min(values) <= max(values) < 2**63:
        return "string"
    return "float64" if value_type == "float32" else value_type


def record_types(state: LayerState, specs: Mapping[str, Spec]) -> None:
    """Makes a layer hold these specs, of its groups and its key."""
    rows = np.zeros(state.variables["input_types"].shape)
    for place, (name, (shape, dtype)) in enumerate(specs.items()):
        rows[place] = (_hash_of(name), tf.as_dtype(dtype).as_datatype_enum, len(shape))
    state.write({"input_types": rows})


def recorded_types(state: LayerState, names: Iterable[str]) -> dict[str, Spec]:
    """Returns the specs that a layer holds for inputs of these names."""
    if not state.variables:
        return {}
    rows = state.value_of("input_types").astype(np.int64).tolist()
    return {
        name: ((1,) * rank, tf.as_dtype(number).name)
        for name in names
        for name_hash, number, rank in rows
        if name_hash == _hash_of(name)
    }


def _hash_of(name: str) -> int:
    return zlib.crc32(name.encode()) + 1
