"""The types that pass between modules."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]

# One feature's value, or a tuple of values for a cross.
Group: TypeAlias = str | tuple[str, ...]

# What a user may pass as a column: a list, an array, a Series, a tensor.
ArrayLike: TypeAlias = Any

# Rows per pass over a column: few enough that the arrays in between stay in the processor's cache.
CHUNK = 32_768


K = TypeVar("K")
V = TypeVar("V")


class FrozenMapping(Mapping[K, V]):
    """A read-only dict. Unlike `types.MappingProxyType`, it can be copied, pickled and hashed."""

    def __init__(self, items: Mapping[K, V]) -> None:
        self._items = dict(items)

    def copy(self) -> dict[K, V]:
        """Returns an ordinary dict of the items."""
        return dict(self._items)

    def __getitem__(self, key: K) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __reversed__(self) -> Iterator[K]:
        return reversed(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __or__(self, other: Mapping[K, V]) -> dict[K, V]:
        return {**self._items, **other}

    def __ror__(self, other: Mapping[K, V]) -> dict[K, V]:
        return {**other, **self._items}

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)
