"""Columns as raw arrays in scratch files, which cost next to nothing to read again."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rto_tf.cli.tables.columns import Spelling
from rto_tf.cli.tables.workspace import Workspace

# A count of different keys is exact up to this many, and within about 2% beyond.
_KEPT_HASHES = 4096


def view(array: pa.Array, dtype: Any, extra: int = 0) -> np.ndarray:
    """Returns an Arrow array's values, or its offsets. `to_numpy` would load pandas."""
    values = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array) + extra)
    return values[array.offset :]


class Spool:
    """One column of numbers."""

    def __init__(self, space: Workspace, name: str, dtype: Any) -> None:
        self._space = space
        self._path = space.folder / name
        self._dtype = np.dtype(dtype)
        self._path.write_bytes(b"")

    def append(self, values: np.ndarray) -> None:
        """Adds rows at the end."""
        with self._space.writing(self._path, "ab") as stream:
            stream.write(np.ascontiguousarray(values, self._dtype).data)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Returns a range of rows."""
        offset = start * self._dtype.itemsize
        return np.fromfile(self._path, self._dtype, stop - start, offset=offset)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Returns the rows with these indexes."""
        return np.array(np.memmap(self._path, self._dtype, mode="r")[rows])


@dataclass(frozen=True)
class Keys:
    """Texts that become Python's only when they are indexed, as most draws need no key."""

    content: bytes
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Any) -> np.ndarray:
        ends = zip(self.offsets[:-1][rows].tolist(), self.offsets[1:][rows].tolist(), strict=True)
        content = self.content
        return np.array([content[start:stop].decode() for start, stop in ends], dtype=object)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self[:]


class KeySpool:
    """One column of texts, each with a hash."""

    def __init__(self, space: Workspace, name: str) -> None:
        self._bytes = Spool(space, name, np.uint8)
        self._offsets = Spool(space, f"{name}_offsets", np.int64)
        self._offsets.append(np.zeros(1))
        self._size = 0
        self._least = np.zeros(0, np.uint64)
        #: Each text's hash, and 0 for an empty one.
        self.hashes = Spool(space, f"{name}_hashes", np.uint64)

    @property
    def distinct(self) -> int:
        """The number of different texts, from the least of their hashes (Bar-Yossef et al.)."""
        if len(self._least) < _KEPT_HASHES:
            return len(self._least)
        return round((_KEPT_HASHES - 1) * 2**64 / int(self._least[-1]))

    def append(self, texts: pa.Array, hashes: np.ndarray) -> None:
        """Adds rows at the end."""
        offsets = view(texts, np.int32, extra=1).astype(np.int64)
        self._bytes.append(np.frombuffer(texts.buffers()[2], np.uint8, offsets[-1])[offsets[0] :])
        self._offsets.append(offsets[1:] - offsets[0] + self._size)
        self._size += int(offsets[-1] - offsets[0])
        self.hashes.append(hashes)
        if len(self._least) == _KEPT_HASHES:
            hashes = hashes[hashes < self._least[-1]]
        rising = np.sort(np.concatenate([np.zeros(1, np.uint64), self._least, hashes]))
        self._least = rising[1:][rising[1:] > rising[:-1]][:_KEPT_HASHES]

    def read(self, start: int, stop: int) -> Keys:
        """Returns a range of rows."""
        offsets = self._offsets.read(start, stop + 1)
        return Keys(self._bytes.read(offsets[0], offsets[-1]).tobytes(), offsets - offsets[0])


class NameSpool(Spool):
    """One column of few different texts, each as its number in order of appearance."""

    def __init__(self, space: Workspace, name: str) -> None:
        super().__init__(space, name, np.int32)
        self._numbers: dict[str, int] = {}
        self._rows = 0
        self._first_rows = list[int]()
        self._counts = np.zeros(0, np.int64)
        self._is_text = np.zeros(0, bool)

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def spellings(self) -> list[Spelling]:
        """What each number stands for."""
        columns = self._first_rows, self._counts.tolist(), self._is_text.tolist()
        return list(map(Spelling, self._numbers, *columns))

    def encode(self, texts: pa.Array, is_text: np.ndarray) -> None:
        """Adds rows at the end. `is_text` is as in a `Spelling`."""
        cells, indices = _dictionary_of(texts)
        known = len(self)
        numbers = [self._numbers.setdefault(cell, len(self)) for cell in cells]
        codes = np.array(numbers).take(indices)
        if added := len(self) - known:
            # New numbers rise through the rows, so each is first where the greatest so far is.
            firsts = np.maximum.accumulate(codes).searchsorted(np.arange(known, len(self)))
            self._first_rows += (self._rows + firsts).tolist()
            self._counts = np.pad(self._counts, (0, added))
            self._is_text = np.pad(self._is_text, (0, added))
        self._counts += np.bincount(codes, minlength=len(self))
        self._is_text[codes[is_text]] = True
        self._rows += len(codes)
        self.append(codes)


def _dictionary_of(texts: pa.Array) -> tuple[list[str], np.ndarray]:
    """Returns the different texts in order of appearance, and each row's place among them."""
    offsets = view(texts, np.int32, extra=1)
    # Labels are mostly 0 and 1, which need no hashing.
    if offsets[-1] - offsets[0] == len(texts) and np.diff(offsets).all():
        letters = np.frombuffer(texts.buffers()[2], np.uint8, offsets[-1])[offsets[0] :]
        is_other = letters != letters[0]
        second = letters[is_other.argmax()]
        if (is_other == (letters == second)).all():
            return [chr(letters[0]), chr(second)], is_other.view(np.uint8)
    encoded = texts.dictionary_encode()
    return encoded.dictionary.to_pylist(), view(encoded.indices, np.int32)
