"""Turns a column, in any of the forms that users hold one, into integer codes."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from rto_tf.core.data.values import text_of
from rto_tf.core.messages import InputError, shown
from rto_tf.core.types import ArrayLike, Ints

# Integers that span less than this serve as their own codes.
SMALL_SPAN = 1024


@dataclasses.dataclass(frozen=True)
class Coded:
    """A column as `levels[codes]`. Levels may be unused, or spell one value in two ways."""

    codes: Ints
    levels: Sequence[Any]

    def __getitem__(self, rows: Any) -> "Coded":
        return Coded(self.codes[rows], self.levels)

    def used(self) -> "Coded":
        """Returns the column without the levels that no row has."""
        kept, codes = compact(self.codes, len(self.levels))
        return Coded(codes, [self.levels[index] for index in kept.tolist()])


def as_column(name: str, values: ArrayLike) -> list[Any] | np.ndarray:
    """Returns a list or a 1-D array, without converting one kind of value to another."""
    if isinstance(values, list | tuple):
        if not values or not isinstance(values[0], list | np.ndarray):
            return values if isinstance(values, list) else list(values)
        array = np.array(values, dtype=object)
    elif hasattr(values, "to_pylist"):
        return values.to_pylist()
    elif np.ma.isMaskedArray(values) or _is_pandas_extension(values):
        # As a NumPy array, integers with a gap would become floats and lose digits.
        return as_column(name, values.tolist())
    else:
        array = np.asarray(values)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        _refuse_shape(name, f"shape {array.shape}" if array.ndim else shown(values))
    return array.reshape(-1)


def factorize(name: str, values: ArrayLike) -> Coded:
    """Returns the column's distinct values and each row's index among them."""
    if isinstance(values, Coded):
        return values.used() if len(values.levels) > SMALL_SPAN else values
    if _is_pandas_extension(values):
        array: Any = getattr(values, "array", values)
        is_categorical = hasattr(array, "categories")
        codes, levels = (array.codes, array.categories) if is_categorical else array.factorize()
        column = Coded(np.add(codes, 1, dtype=np.int64), [None, *levels.tolist()])
        return column.used() if len(levels) > SMALL_SPAN else column
    if hasattr(values, "dictionary_encode"):
        array = values.combine_chunks() if hasattr(values, "chunks") else values
        encoded = array.dictionary_encode()
        codes = encoded.indices.cast("int64").fill_null(-1).to_numpy() + 1
        return Coded(codes, [None, *encoded.dictionary.to_pylist()]).used()
    values = as_column(name, values)
    if not isinstance(values, np.ndarray):
        return _factorize_objects(name, values)
    if values.dtype.kind in "mM":
        text_of(name, values.dtype)
    if values.dtype.kind not in "biuf" or not len(values):
        return _factorize_objects(name, values.tolist())
    if values.dtype.kind == "b":
        return Coded(values.astype(np.int64), [False, True])
    if values.dtype.kind != "f":
        low, high = int(values.min()), int(values.max())
        if high - low < max(len(values), SMALL_SPAN) and high < 2**63:
            codes = values.astype(np.int64, copy=False)
            column = Coded(codes - low if low else codes, range(low, high + 1))
            return column if high - low < SMALL_SPAN else column.used()
    levels, codes = np.unique(values, return_inverse=True)
    return Coded(codes, levels.tolist())


def _factorize_objects(name: str, values: list[Any]) -> Coded:
    index: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
    try:
        try:
            # One pass in C; building bytes is the quickest way to collect small codes.
            small = bytes(map(index.__getitem__, values))
            codes = np.frombuffer(small, np.uint8).astype(np.int64)
        except ValueError:
            codes = np.fromiter(map(index.__getitem__, values), np.int64, len(values))
    except TypeError as error:
        _refuse_shape(name, f"nested values ({error})")
    return Coded(codes, list(index))


def compact(codes: Ints, size: int) -> tuple[Ints, Ints]:
    """Returns the codes below `size` that occur, and each row's index among them."""
    if size > 4 * len(codes) + SMALL_SPAN:
        return np.unique(codes, return_inverse=True)
    occurs = np.zeros(size, dtype=bool)
    occurs[codes] = True
    return np.flatnonzero(occurs), codes if occurs.all() else (np.cumsum(occurs) - 1)[codes]


def _is_pandas_extension(values: Any) -> bool:
    return hasattr(values, "factorize") and not isinstance(values.dtype, np.dtype)


def _refuse_shape(name: str, got: str) -> NoReturn:
    cross = " For a cross, pass a dict of named columns or a DataFrame." if name == "groups" else ""
    raise InputError(
        "{name!a} must be one value per row, of shape (n,); got {got}.{cross}",
        name=name,
        got=got,
        cross=cross,
    )
