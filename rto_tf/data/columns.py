"""Reads tables and columns, in any of the forms that users hold them, and codes a column's values.

Dataframes and their columns go through narwhals. Arrow's do not, since narwhals needs pyarrow 13
and TFX 1.16 has 10, and it takes no `RecordBatch` or plain `Array`.
"""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError

from rto_tf.base.messages import InputError, listing, shown
from rto_tf.base.types import ArrayLike, Bools, Floats, Ints
from rto_tf.data.values import is_name, text_of

# Integers that span less than this serve as their own codes.
SMALL_SPAN = 1024


@dataclasses.dataclass(frozen=True)
class Coded:
    """A column as `levels[codes]`. Levels may be unused, or spell one value in two ways."""

    codes: Ints
    levels: Sequence[Any]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Coded":
        return Coded(self.codes[rows], self.levels)

    def used(self) -> "Coded":
        """Returns the column without the levels that no row has."""
        kept, codes = compact(self.codes, len(self.levels))
        return Coded(codes, [self.levels[index] for index in kept.tolist()])


@dataclasses.dataclass(frozen=True)
class Texts:
    """A column as ranges of UTF-8. Making them Python's is slow, and most draws need no key."""

    content: bytes
    starts: Ints
    stops: Ints

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Texts":
        return Texts(self.content, self.starts[rows], self.stops[rows])

    def encoded(self) -> list[bytes]:
        """Returns each row's UTF-8."""
        content = self.content
        ends = zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        return [content[start:stop] for start, stop in ends]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(list(map(bytes.decode, self.encoded())), dtype=object)


def is_table(groups: Any) -> bool:
    """Says whether `groups` holds named columns, as a dict or a dataframe does."""
    is_arrow = hasattr(groups, "column_names")
    return isinstance(groups, Mapping) or is_arrow or nw.dependencies.is_into_dataframe(groups)


def named_columns(groups: Any, features: tuple[str, ...]) -> tuple[tuple[str, ...], list[Any]]:
    """Returns the features' names and their columns. Given `features`, it picks those by name."""
    if not is_table(groups):
        if len(features) > 1:
            raise InputError(
                "{@groups} must be a dict or a DataFrame with the columns {features!l}, as the "
                "groups are a cross of them; got a {kind}.",
                kind=type(groups).__name__,
            )
        name = None if hasattr(groups, "op") else getattr(groups, "name", None)
        return features or ((name,) if is_name(name) else ()), [groups]
    keys = list(groups) if isinstance(groups, Mapping) else _column_names(groups)
    available = {str(key): key for key in keys}
    features = features or tuple(map(str, keys))
    absent = [name for name in features if name not in available]
    if absent or not features:
        raise InputError(
            "{@groups} has no column {absent}; it has {available!L}. Columns are matched by name.",
            absent=listing(absent) or "at all",
        )
    if not all(map(is_name, features)) or len(set(features)) < len(features):
        raise InputError(
            "The columns of {@groups} must have distinct names; got {features!l}. Rename them."
        )
    return features, [groups[available[name]] for name in features]


def _column_names(table: Any) -> list[Any]:
    if hasattr(table, "column_names"):
        return table.column_names
    try:
        return nw.from_native(table, eager_only=True).columns
    except DuplicateError:  # pandas allows that, and it does no harm among unused columns.
        return list(table.columns)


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
    elif (series := _series(values)) is not None:
        return as_column(name, series.to_list())
    else:
        array = np.asarray(values)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        _refuse_shape(name, f"shape {array.shape}" if array.ndim else shown(values))
    return array.reshape(-1)


def plain_integers(values: ArrayLike) -> np.ndarray | None:
    """Returns a column that NumPy holds as integers, none of them masked; else None."""
    dtype = getattr(values, "dtype", None)
    is_plain = isinstance(dtype, np.dtype) and dtype.kind in "iu" and not np.ma.is_masked(values)
    return np.asarray(values) if is_plain and np.ndim(values) == 1 else None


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
    if (series := _series(values)) is not None:
        values = series.to_arrow()
    if hasattr(values, "dictionary_encode"):
        array = values.combine_chunks() if hasattr(values, "chunks") else values
        try:
            encoded = array.dictionary_encode()
        except NotImplementedError:  # Arrow cannot hash lists, structs and a few rarer types.
            return _factorize_objects(name, array.to_pylist())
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
        low = int(values.min())
        high = int(values.max())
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


def occurrences(codes: Ints, size: int) -> Floats:
    """Returns how many rows have each of the codes below `size`."""
    # Two is the usual number, and the slowest for `bincount`.
    if size == 2:
        second = codes.sum()
        return np.array([len(codes) - second, second], dtype=np.float64)
    return np.bincount(codes, minlength=size).astype(np.float64)


def compact(codes: Ints, size: int) -> tuple[Ints, Ints]:
    """Returns the codes below `size` that occur, and each row's index among them."""
    if size > 4 * len(codes) + SMALL_SPAN:
        return np.unique(codes, return_inverse=True)
    occurs = np.zeros(size, dtype=bool)
    occurs[codes] = True
    return np.flatnonzero(occurs), codes if occurs.all() else (np.cumsum(occurs) - 1)[codes]


def _series(values: Any) -> nw.Series[Any] | None:
    """Returns a dataframe's column, unless it is one that NumPy or Arrow holds."""
    is_held = isinstance(getattr(values, "dtype", None), np.dtype) or hasattr(values, "to_pylist")
    if is_held or not nw.dependencies.is_into_series(values):
        return None
    return nw.from_native(values, series_only=True)


def _is_pandas_extension(values: Any) -> bool:
    # narwhals gives no access to a categorical's codes, which are what makes it quick.
    return hasattr(values, "factorize") and not isinstance(values.dtype, np.dtype)


def _refuse_shape(name: str, got: str) -> NoReturn:
    cross = " For a cross, pass a dict of named columns or a DataFrame." if name == "groups" else ""
    raise InputError(
        "{name!a} must be one value per row, of shape (n,); got {got}.{cross}", cross=cross
    )


def check_aligned(*groups: ArrayLike, **columns: ArrayLike) -> None:
    """Refuses two columns that have one index in two orders, as rows are paired by position."""
    named = [*columns.items(), *(("groups", column) for column in groups)]
    # A list has an `index` too.
    indexes = [(name, c.index) for name, c in named if hasattr(getattr(c, "index", 0), "equals")]
    for (first, one), (second, other) in itertools.combinations(indexes, 2):
        is_alike = (len(one), one.nlevels) == (len(other), other.nlevels)
        if is_alike and not one.equals(other) and one.isin(other).all() and other.isin(one).all():
            raise InputError(
                "{first!a} and {second!a} have the same pandas index in different orders: "
                "{one!l} and {other!l}. Rows are paired by position, not by index. If the index "
                "is right, call `.sort_index()` on each; if the order is, pass `.to_numpy()`.",
                first=first,
                second=second,
            )
