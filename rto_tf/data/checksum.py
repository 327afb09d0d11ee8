"""A checksum of rows' scores. It adds up, so their order and their batches play no part."""

import numpy as np

from rto_tf.base.types import CHUNK, Floats
from rto_tf.data.sample import Sample

MODULUS = 2**32


def checksum_of(sample: Sample) -> int | None:
    """Returns the checksum of a sample's rows; None for buckets that do not know theirs."""
    if sample.bucketing is not None:
        return sample.bucketing.checksum
    parts = (sample.scores[at : at + CHUNK] for at in range(0, len(sample.scores), CHUNK))
    return sum(int(_hashes(part).sum(dtype=np.uint32)) for part in parts) % MODULUS


def checksums_by_group(sample: Sample) -> Floats:
    """Returns the checksum of each group's rows; NaN for buckets."""
    if sample.bucketing is not None:
        return np.full(len(sample.groups), np.nan)
    sums = np.zeros(len(sample.groups), np.uint32)
    np.add.at(sums, sample.codes, _hashes(sample.scores))
    return sums.astype(np.float64)


def _hashes(scores: Floats) -> np.ndarray:
    # As float32, a score is the same after a model's output or a CSV file has held it.
    with np.errstate(over="ignore"):
        rounded = scores.astype(np.float32)
    rounded += np.float32(0)
    bits = rounded.view(np.uint32)
    bits *= np.uint32(0x9E3779B1)
    bits ^= bits >> np.uint32(15)
    if bits.ndim == 2:
        bits *= np.arange(1, 2 * bits.shape[1], 2, dtype=np.uint32)
        return bits.sum(axis=1, dtype=np.uint32)
    return bits
