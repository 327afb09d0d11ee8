"""The uniform draw u behind each decision `u < h`: fixed by a key, or fresh."""

import struct
from itertools import repeat
from typing import Any

import numpy as np
from siphashc import siphash

from rto_tf.base.types import CHUNK, ArrayLike, Bools, Floats, Ints
from rto_tf.data.columns import Texts, as_column, plain_integers
from rto_tf.data.inputs import check_length
from rto_tf.data.outcomes import Outcome
from rto_tf.data.values import NoKey, text_of

# A keyed draw is a multiple of 1 / STEPS: every such number is exact in float64.
STEPS = 2**53
_PLAIN = {str, bytes, int, type(None)}
_KeyColumn = list[Any] | np.ndarray | Texts


def before_the_draw(h: Floats) -> tuple[Ints, Ints]:
    """Returns the decision of each row that is certain, and the rows that still need a draw."""
    return h.argmax(axis=1) if h.ndim == 2 else h.astype(np.int64), rows_to_draw(h)


def rows_to_draw(h: Floats) -> Ints:
    """Returns the rows whose decision a draw can change."""
    return np.flatnonzero(h.max(axis=1) < 1 if h.ndim == 2 else (h > 0) & (h < 1))


def decisions(
    h: Floats, keys: ArrayLike | None, seed: int, outcome: Outcome, no_key: NoKey = None
) -> Ints:
    """Returns `u < h` as 0 or 1; for tiers and classes, the index of the one that u selects."""
    decided, ramp = before_the_draw(h)
    u = draws(len(ramp), keys_at(ramp, keys, len(h)), seed, no_key=no_key)
    decided[ramp] = outcome.pick(h[ramp], u)
    return decided


def keys_at(places: Ints, keys: ArrayLike | None, rows: int) -> ArrayLike | None:
    """Checks the keys of all the rows, and returns those at some places. A key is slow to hash."""
    if keys is None:
        return None
    column = _key_column(keys)
    check_length("keys", len(column), rows)
    if not _is_plain(column):
        _encode(column)
    return [column[row] for row in places.tolist()] if isinstance(column, list) else column[places]


def lack_a_key(keys: ArrayLike, no_key: NoKey) -> Bools:
    """Says for each row whether its key is missing, empty or `no_key`."""
    if (integers := plain_integers(keys)) is not None:
        return integers == no_key if isinstance(no_key, int) else np.zeros(len(integers), bool)
    if isinstance(keys, Texts):
        lengths = keys.stops - keys.starts
        lacks = (lengths == 0) | (lengths == len(*_encode([no_key])))
        lacks[lacks] = _are_absent(keys[lacks].encoded(), no_key)
        return lacks
    return _are_absent(_encode(_key_column(keys)), no_key)


def draws(
    rows: int, keys: ArrayLike | None, seed: int, fresh: bool = True, no_key: NoKey = None
) -> Floats:
    """Returns u in [0, 1) for each row. One with no key, or `no_key`, gets a fresh draw or NaN.

    A key's draw is its SipHash-2-4 under the hash key (seed, 0), which TensorFlow computes too.
    """
    u = np.random.default_rng().random(rows) if fresh else np.full(rows, np.nan)
    if keys is None:
        return u
    column = _key_column(keys)
    check_length("keys", len(column), rows)
    hash_key = struct.pack("<QQ", seed, 0)
    for start in range(0, rows, CHUNK):
        encoded = _encode(column[start : start + CHUNK])
        keyed = ~_are_absent(encoded, no_key)
        hashes = np.fromiter(map(siphash, repeat(hash_key), encoded), np.uint64, len(encoded))
        np.copyto(u[start : start + CHUNK], hashes % np.uint64(STEPS) / STEPS, where=keyed)
    return u


def _key_column(keys: ArrayLike) -> _KeyColumn:
    return keys if isinstance(keys, Texts) else as_column("keys", keys)


def _are_absent(encoded: list[bytes], no_key: NoKey) -> Bools:
    is_absent = {b"", *_encode([no_key])}.__contains__
    return np.fromiter(map(is_absent, encoded), bool, len(encoded))


def _is_plain(keys: _KeyColumn) -> bool:
    """Says whether every key is of a type that needs no check."""
    if isinstance(keys, Texts):
        return True
    if isinstance(keys, list) or keys.dtype.kind == "O":
        return set(map(type, keys)) <= _PLAIN
    return keys.dtype.kind in "iuSU"


def _encode(keys: _KeyColumn) -> list[bytes]:
    if isinstance(keys, Texts):
        return keys.encoded()
    if isinstance(keys, np.ndarray):
        if keys.dtype.kind in "iu":
            return [b"%d" % key for key in keys.tolist()]
        keys = list(keys) if keys.dtype.kind in "mM" else keys.tolist()
    try:
        return list(map(str.encode, keys))
    except (TypeError, UnicodeError):
        return [k if isinstance(k, bytes) else (text_of("keys", k) or "").encode() for k in keys]
