"""The option `missing_values`: which values of each group feature mean "not known"."""

import numbers
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from rto_tf.base.messages import InputError
from rto_tf.base.types import FrozenMapping
from rto_tf.data.not_known import usual_meaning
from rto_tf.data.spelling import is_whole
from rto_tf.data.values import is_name, text_of

MissingValuesOption: TypeAlias = Iterable[Any] | Mapping[str, Any] | None

# The list of a stored policy, layer or sketch that names none.
PLAIN_MISSING_VALUES = ("unknown", "?")


class MissingValues:
    """The option, checked. A feature has a list, which is then all there is, or the usual values.

    Iterating gives some values that are missing in some feature.

    Attributes:
        option: None, one list for every feature, or {feature: list}. Each value is text.
    """

    def __init__(self, given: Any = None) -> None:
        self.option = read_missing_values(given)

    @property
    def features(self) -> tuple[str, ...]:
        """The features that the option names."""
        return tuple(self.option) if isinstance(self.option, Mapping) else ()

    def listed(self, feature: str) -> tuple[str, ...] | None:
        """Returns a feature's list; None if it has the usual values."""
        return self.option.get(feature) if isinstance(self.option, Mapping) else self.option

    def codes(self, feature: str) -> tuple[float, ...]:
        """Returns the whole numbers in a feature's list, from the lowest."""
        texts = {folded(value) for value in self.listed(feature) or ()}
        return tuple(sorted(float(text) for text in texts if is_whole(text)))

    def among(self, feature: str, values: Iterable[str]) -> tuple[set[str], set[str]]:
        """Returns the values of a feature that are missing, and those that may be either."""
        listed = self.listed(feature)
        if listed is None:
            odd = {v for v in values if not v.isdigit() and usual_meaning(v) != "group"}
            missing = {value for value in odd if usual_meaning(value) == "missing"}
            return missing, odd - missing
        if not listed:
            # Text that is only spaces is a group only where every value is one.
            return set(), set()
        matches = {"", *map(folded, listed)}
        return {value for value in values if folded(value) in matches}, set()

    def respelled(self, spelled: Callable[[str], str]) -> "MissingValues":
        """Returns the option with each listed value also as `spelled` gives it."""

        def both(listed: tuple[str, ...]) -> list[str]:
            return [*listed, *map(spelled, listed)]

        if isinstance(self.option, Mapping):
            return MissingValues({name: both(listed) for name, listed in self.option.items()})
        return self if self.option is None else MissingValues(both(self.option))

    def keeping(self, groups: Mapping[str, Collection[str]]) -> MissingValuesOption:
        """Returns the option under which none of {feature: values} is missing.

        The feature "" stands for values whose feature has no name.
        """
        if not isinstance(self.option, Mapping):
            return self._list_keeping("", {value for each in groups.values() for value in each})
        lists = {name: self._list_keeping(name, groups[name]) for name in groups if name}
        return FrozenMapping(self.option | {n: v for n, v in lists.items() if v is not None})

    def _list_keeping(self, feature: str, values: Collection[str]) -> tuple[str, ...] | None:
        listed = self.listed(feature)
        kept = set(map(folded, self.among(feature, values)[0]))
        if not kept:
            return listed
        if "" in kept:
            return ()
        return tuple(value for value in listed or PLAIN_MISSING_VALUES if folded(value) not in kept)

    def __iter__(self) -> Iterator[str]:
        if isinstance(self.option, Mapping):
            return (value for listed in self.option.values() for value in listed)
        return iter(PLAIN_MISSING_VALUES if self.option is None else self.option)


def read_missing_values(given: Any) -> tuple[str, ...] | FrozenMapping[str, tuple[str, ...]] | None:
    """Returns the option with its values as text. Empty text is always missing, and is dropped."""
    if isinstance(given, MissingValues):
        return given.option
    if isinstance(given, Mapping) and all(map(is_name, given)):
        return FrozenMapping({name: _read_list(given[name]) for name in sorted(given)}) or None
    return None if given is None else _read_list(given)


def _read_list(given: Any) -> tuple[str, ...]:
    values = [given] if isinstance(given, str | bytes | numbers.Number) else given
    if not isinstance(values, Iterable) or isinstance(values, Mapping):
        raise InputError(
            '{@missing_values} must be a list of group values, such as ["unknown", "?"], or a list '
            'for each feature, such as {{"sex": [3]}}; got {given!r}. [] keeps every value as a '
            "group."
        )
    texts = (text_of("missing_values", value) for value in values)
    return tuple(dict.fromkeys(filter(None, texts)))


def folded(text: str) -> str:
    """Returns the form in which a value is compared with a list of missing values."""
    return text.strip().casefold()
