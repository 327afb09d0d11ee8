"""Turns a feature's raw values into groups: numbers into bands, and names into other names."""

import dataclasses
import itertools
import math
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rto_tf.base.checks import check_number
from rto_tf.base.messages import InputError
from rto_tf.base.types import ArrayLike, Floats, Ints
from rto_tf.data.columns import Coded, as_column
from rto_tf.data.values import dtype_of, is_missing, is_name, text_of

MISSING_VALUES = ("unknown", "?")
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|nan", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Bands:
    """Bands of a number. A value that equals an edge belongs to the band above it.

    Attributes:
        missing: The numbers among `missing_values`, such as -1. They are in no band.
        missing_text: All of `missing_values`, folded. A column of numbers may hold them.
    """

    feature: str
    edges: tuple[float, ...]
    missing: tuple[float, ...] = ()
    missing_text: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)

    @property
    def names(self) -> tuple[str, ...]:
        """The group that each band is, from the lowest. These names are part of stored policies."""
        edges = [repr(edge).removesuffix(".0") for edge in self.edges]
        inner = [f"{low} to under {high}" for low, high in itertools.pairwise(edges)]
        return f"under {edges[0]}", *inner, f"{edges[-1]} and over"

    @property
    def cuts(self) -> Floats:
        """The least value of each band but the first, as float64.

        In a request the edge 0.7 may come as a float32, which is a little less. It must still get
        the band that it had in the fit, so the cut is the lower of the two.
        """
        edges = np.array(self.edges)
        with np.errstate(over="ignore"):
            rounded = edges.astype(np.float32).astype(np.float64)
        return np.where(edges == np.floor(edges), edges, np.minimum(edges, rounded))

    def numbered(self, values: Floats) -> Ints:
        """Returns each value's place in `names`; for a missing one, one past the last."""
        is_missing = np.isnan(values) | np.isin(values, self.missing)
        return np.where(is_missing, len(self.names), self.cuts.searchsorted(values, "right"))

    def members(self, name: str) -> list[float]:
        """Returns some numbers in or near a band, its lower edge first."""
        ends = [math.floor(self.edges[0]) - abs(self.edges[0]) // 2 - 1, *self.edges, math.inf]
        low, high = ends[self.names.index(name) :][:2]
        return [low, math.ceil(low), (low + min(high, low + 2 * abs(low) + 2)) / 2]

    def coded(self, column: ArrayLike) -> tuple[Coded, str]:
        """Returns a user's column as bands, and the type that it had."""
        values, dtype = self.numbers(column)
        return Coded(self.numbered(values), [*self.names, None]), dtype

    def numbers(self, column: ArrayLike) -> tuple[Floats, str]:
        """Returns a user's column with NaN for a missing value, and the type that it had."""
        values = as_column("groups", column)
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "iuf":
            given = values.tolist() if isinstance(values, np.ndarray) else values
            if str in set(map(type, given)):
                given = [self._number_in(v) if isinstance(v, str) else v for v in given]
            for value in {type(value): value for value in given}.values():
                if not is_missing(value) and not _is_number(value):
                    self.refuse(value)
            dtype = dtype_of(given) if any(not is_missing(v) for v in given) else "float32"
            values = np.array([math.nan if is_missing(v) else v for v in given], np.float64)
        else:
            dtype = "float32" if values.dtype.kind == "f" else "int64"
        return values.astype(np.float64), dtype

    def _number_in(self, text: str) -> float | None:
        if not text.strip() or _folded(text) in self.missing_text:
            return None
        if not _NUMBER.fullmatch(text.strip()):
            self.refuse(text)
        return float(text)

    def refuse(self, value: Any) -> None:
        """Raises the error for a value that is no number."""
        raise InputError(
            "{@regroup} puts {feature!r} into bands, so it must hold numbers; got {value!r}. "
            "Convert it to numbers, or merge its values by name in place of bands.",
            feature=self.feature,
        )


class Regrouping(Mapping[str, Any]):
    """The option `regroup`, checked and read-only: {feature: edges, or {value: new name}}.

    It also knows `missing_values`, which apply to what the merges leave.

    Attributes:
        bands: The features that are put into bands.
        merges: The features whose values are renamed, each with its {value: new name}.
    """

    def __init__(self, regroup: Any = None, missing_values: Any = ()) -> None:
        self.missing_values = read_missing_values(missing_values)
        # Text that is only spaces folds to "". It is a group only where every value is one.
        blank = [""] if self.missing_values else []
        self._missing = frozenset([*map(_folded, self.missing_values), *blank])
        codes = tuple(sorted(float(text) for text in self._missing if _is_whole(text)))
        given = {} if regroup is None else regroup
        if not isinstance(given, Mapping) or not all(map(is_name, given)):
            raise InputError(
                "{@regroup} must map a feature's name to a list of band edges, or to a dict of new "
                'names, such as {{"age": [25, 45], "race": {{"Asian": "Other"}}}}; got {given!r}.'
            )
        self.bands: dict[str, Bands] = {}
        self.merges: dict[str, dict[str, str]] = {}
        for feature, rule in sorted(given.items()):
            if isinstance(rule, Mapping):
                self.merges[feature] = _checked_merge(feature, rule)
            else:
                self.bands[feature] = Bands(
                    feature, _checked_edges(feature, rule), codes, self._missing
                )

    def stored(self) -> dict[str, Any] | None:
        """Returns the option as JSON holds it."""
        plain = {name: list(self[name]) if name in self.bands else self[name] for name in self}
        return plain or None

    def bands_alone(self) -> "Regrouping":
        """Returns the part that must be applied to each row. The rest can wait for the sums."""
        part = Regrouping()
        part.bands = self.bands
        return part

    def of(self, feature: str) -> "Regrouping":
        """Returns the part that concerns one feature."""
        regroup = {feature: self[feature]} if feature in self else None
        return Regrouping(regroup, self.missing_values)

    def renamed(self, feature: str, values: Sequence[str | None]) -> list[str | None]:
        """Returns the group that each value stands for; None for one that is missing."""
        if merge := self.merges.get(feature):
            values = [value and merge.get(value, value) for value in values]
        if not self._missing:
            return list(values)
        return [None if _is_among(value, self._missing) else value for value in values]

    def missing_values_but(self, kept: Iterable[str]) -> tuple[str, ...]:
        """Returns `missing_values` without those that are groups all the same."""
        groups = self._missing.intersection(map(_folded, kept)) if self._missing else ()
        listed = () if "" in groups else self.missing_values
        return tuple(value for value in listed if _folded(value) not in groups)

    def features_among(self, features: tuple[str, ...]) -> tuple[str, ...]:
        """Returns the group features, which must include ours. One with no name takes ours."""
        if not features and len(self) == 1:
            return tuple(self)
        if absent := [feature for feature in self if feature not in features]:
            raise InputError(
                "{@regroup} names {absent!l}, but the group features are {features!l}. Name only "
                "features of {@groups}.",
                absent=absent,
            )
        return features

    def input_dtype(self, feature: str, fitted: str, groups: Iterable[str]) -> str:
        """Returns a type of input for a feature's raw values, given its type in the fit."""
        if feature in self.bands:
            return "int64" if fitted == "int64" else "float32"
        codes = (text.lstrip("-") for text in {*groups, *self.merges.get(feature, ())})
        # From this size on, float32 rounds different whole numbers to one.
        is_long = fitted == "float32" and any(c.isdecimal() and int(c) >= 2**24 for c in codes)
        return "float64" if is_long else fitted

    def __getitem__(self, feature: str) -> Any:
        return self.bands[feature].edges if feature in self.bands else dict(self.merges[feature])

    def __iter__(self) -> Iterator[str]:
        return iter(sorted([*self.bands, *self.merges]))

    def __len__(self) -> int:
        return len(self.bands) + len(self.merges)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(self.stored() or {})


def read_missing_values(given: Any) -> tuple[str, ...]:
    """Returns the option `missing_values` as text. Empty text is always missing, and is dropped."""
    values = [given] if isinstance(given, str | bytes | numbers.Number) else given
    if not isinstance(values, Iterable) or isinstance(values, Mapping):
        raise InputError(
            '{@missing_values} must be a list of group values, such as ["unknown", "?"], or [] to '
            "keep every value as a group; got {given!r}."
        )
    texts = (text_of("missing_values", value) for value in values)
    return tuple(dict.fromkeys(filter(None, texts)))


def _folded(text: str) -> str:
    return text.strip().casefold()


def _is_among(value: Any, folded: frozenset[str]) -> bool:
    return isinstance(value, str) and _folded(value) in folded


def _is_whole(text: str) -> bool:
    return text.isascii() and text.removeprefix("-").isdecimal()


def _is_number(value: Any) -> bool:
    is_decimal = type(value).__name__ == "Decimal"
    return is_decimal or (isinstance(value, numbers.Real) and not isinstance(value, bool))


def _checked_edges(feature: str, given: Any) -> tuple[float, ...]:
    listed = given.tolist() if hasattr(given, "tolist") else given
    is_list = isinstance(listed, list | tuple | range) and len(listed) > 0
    if is_list and all(_is_number(edge) and math.isfinite(edge) for edge in listed):
        edges = tuple(check_number("regroup", float(edge)) + 0.0 for edge in listed)
        if (np.diff(Bands(feature, edges).cuts) > 0).all():
            return edges
    raise InputError(
        "{@regroup} needs the band edges of {feature!r} as finite numbers in rising order, such as "
        "[25, 45]; got {given!r}. The first and the last band are open, so leave the ends out."
    )


def _checked_merge(feature: str, given: Mapping[Any, Any]) -> dict[str, str]:
    merge: dict[str, str] = {}
    for old, new in given.items():
        old_name = text_of("regroup", old)
        new_name = text_of("regroup", new)
        if not old_name or not new_name or merge.setdefault(old_name, new_name) != new_name:
            raise InputError(
                "{@regroup} must give each value of {feature!r} one new name, and neither may be "
                "missing; got {old!r}: {new!r}. Fill in missing values before the fit."
            )
    if chained := [old for old, new in merge.items() if merge.get(new, new) != new]:
        raise InputError(
            "{@regroup} renames {old!r} of {feature!r} to {new!r}, which it also renames. Give "
            "each value its final name.",
            old=chained[0],
            new=merge[chained[0]],
        )
    if not merge:
        raise InputError("{@regroup} has nothing for {feature!r}. Leave it out.")
    return dict(sorted(merge.items()))


NO_REGROUPING = Regrouping()
