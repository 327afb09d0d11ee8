"""The uniform draw u behind each decision `u < h`: fixed by a key, or fresh."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rto_tf.core.groups import as_column
from rto_tf.core.inputs import check_length
from rto_tf.core.types import ArrayLike, Floats
from rto_tf.core.values import text_of

# A keyed draw is a multiple of 1 / STEPS: every such number is exact in float64.
STEPS = 2**53
_CHUNK = 16_384
_Words = NDArray[np.uint64]


def draws(rows: int, keys: ArrayLike | None, seed: int) -> Floats:
    """Returns u in [0, 1) for each row. A row whose key is missing or empty gets a fresh draw."""
    u = np.random.default_rng().random(rows)
    if keys is None:
        return u
    column = as_column("keys", keys)
    check_length("keys", len(column), rows)
    for start in range(0, rows, _CHUNK):
        messages = _encode(column[start : start + _CHUNK])
        keyed = np.fromiter(map(bool, messages), bool, len(messages))
        hashed = (siphash(messages, (seed, 0)) % np.uint64(STEPS)) / STEPS
        np.copyto(u[start : start + _CHUNK], hashed, where=keyed)
    return u


def siphash(messages: Sequence[bytes], key: tuple[int, int]) -> _Words:
    """Returns SipHash-2-4 (Aumasson and Bernstein, 2012) of each message.

    Messages with the same number of 8-byte words are hashed together, one word at a time.
    """
    lengths = np.fromiter(map(len, messages), np.int64, len(messages))
    word_counts = lengths // 8 + 1
    objects = np.array(messages, dtype=object)
    hashes = np.empty(len(messages), np.uint64)
    for count in np.unique(word_counts).tolist():
        rows = word_counts == count
        words = objects[rows].astype(f"S{8 * count}").view("<u8").reshape(-1, count)
        words[:, -1] |= lengths[rows].astype(np.uint64) << np.uint64(56)
        hashes[rows] = _hash_words(words, key)
    return hashes


def _encode(keys: list[Any] | np.ndarray) -> list[bytes]:
    if isinstance(keys, np.ndarray):
        if keys.dtype.kind in "iu":
            return [b"%d" % key for key in keys.tolist()]
        keys = list(keys) if keys.dtype.kind in "mM" else keys.tolist()
    try:
        return list(map(str.encode, keys))
    except (TypeError, UnicodeError):
        return [k if isinstance(k, bytes) else (text_of("keys", k) or "").encode() for k in keys]


def _hash_words(words: _Words, key: tuple[int, int]) -> _Words:
    constants = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").tolist()
    v = [np.full(len(words), c ^ key[i % 2], np.uint64) for i, c in enumerate(constants)]
    for word in words.T:
        v[3] ^= word
        _rounds(v, 2)
        v[0] ^= word
    v[2] ^= np.uint64(0xFF)
    _rounds(v, 4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]


def _rounds(v: list[_Words], count: int) -> None:
    for _ in range(count):
        for a, b, c, first, second in ((0, 1, 2, 13, 16), (2, 1, 0, 17, 21)):
            v[a] += v[b]
            v[c] += v[3]
            v[b] = _rotate(v[b], first) ^ v[a]
            v[3] = _rotate(v[3], second) ^ v[c]
            v[a] = _rotate(v[a], 32)


def _rotate(words: _Words, bits: int) -> _Words:
    return (words << np.uint64(bits)) | (words >> np.uint64(64 - bits))
