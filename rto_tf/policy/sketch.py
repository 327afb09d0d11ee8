"""The sketch: a summary of scored rows that is small, adds up, and is enough to fit and audit.

Its file is a line of JSON, three little-endian arrays, and a SHA-256 of all before it.
"""

import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rto_tf.base import files
from rto_tf.base.checks import check_number
from rto_tf.base.messages import InputError
from rto_tf.base.types import ArrayLike, Floats, Group
from rto_tf.buckets.groups_seen import effective_rows
from rto_tf.buckets.tally import (
    RunningTally,
    Tally,
    add,
    bucket_points,
    layout_for,
    regrouped,
    tally_of,
    with_features,
)
from rto_tf.data.groups import (
    check_group,
    group_of,
    group_order,
    parts_of,
    read_feature_names,
    read_groups,
)
from rto_tf.data.outcomes import Outcome
from rto_tf.data.regrouping import MISSING_VALUES, Regrouping
from rto_tf.data.rows import Rows
from rto_tf.data.sample import Bucketing, Sample
from rto_tf.data.scales import ScoreType
from rto_tf.data.values import FEATURE_DTYPES
from rto_tf.policy.options import Options

FORMAT = "rto-tf sketch"
VERSION = 3
MAX_BYTES = 4 * 2**30
_DIGEST = hashlib.sha256().digest_size


@dataclasses.dataclass(frozen=True)
class Histogram:
    """One group's ready-made buckets, each with a weight above 0. A size is NaN if unknown."""

    weights: Floats
    mean_scores: Floats
    mean_labels: Floats
    rows: float = math.nan
    weight_squares: float = math.nan


class Sketch:
    """Per group and score bucket: Σ weight, Σ weight·score and Σ weight·label.

    Its size depends on the groups and on the buckets in use, not on the number of rows.

    >>> sketch = rto_tf.Sketch()
    >>> sketch.update([0.2, 0.4], ["a", "a"])
    >>> sketch.update([0.6, 0.8], ["b", "b"])
    >>> sketch
    <Sketch of 2 groups: score_type='probability', score_range=(0.0, 1.0), buckets=10000>

    Args:
        score_type: "probability", "logit", "margin", "points" or "regression".
        score_range: (low, high), over which the buckets are spread. Points and regression need
            it, and logits default to (-16, 16). Logits and a regression's scores outside it go
            to two overflow buckets.
        buckets: The number of buckets per group, at most 1,000,000.
        regroup: As for `rto_tf.fit`. Only bands of a feature with fractions need it here; any
            other regrouping can wait until `fit_sketch`.
        missing_values: As for `rto_tf.fit`. They too can wait, unless they are numbers in bands.
    """

    def __init__(
        self,
        score_type: ScoreType = Options.score_type,
        score_range: tuple[float, float] | None = None,
        buckets: int = 10_000,
        *,
        regroup: Mapping[str, Any] | None = None,
        missing_values: Sequence[Any] = Options.missing_values,
    ) -> None:
        layout = layout_for(score_type, score_range, buckets)
        regrouping = Regrouping(regroup, missing_values)
        self._sums = RunningTally(Tally(layout, regrouping=regrouping))

    @property
    def _tally(self) -> Tally:
        self._sums = self._sums.flushed()
        return self._sums.first

    @property
    def score_type(self) -> ScoreType:
        """The type of the scores."""
        return self._tally.layout.score_type

    @property
    def score_range(self) -> tuple[float, float]:
        """The range over which the buckets are spread."""
        return self._tally.layout.low, self._tally.layout.high

    @property
    def buckets(self) -> int:
        """The number of buckets per group."""
        return self._tally.layout.buckets

    @property
    def regroup(self) -> Mapping[str, Any] | None:
        """How raw values become groups, if they are not groups already."""
        return self._tally.regrouping or None

    @property
    def missing_values(self) -> tuple[str, ...]:
        """The group values that mean "not known"."""
        return self._tally.regrouping.missing_values

    def implied_options(self) -> dict[str, Any]:
        """Returns the options of a fit that follow from the sketch."""
        options = {
            name: getattr(self, name) for name in ("score_type", "regroup", "missing_values")
        }
        if self._tally.layout.outcome.scale.ranged:
            options["score_range"] = self.score_range
        return options

    def update(
        self,
        scores: ArrayLike,
        groups: ArrayLike,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        """Adds rows, given as for `rto_tf.fit`. If they are refused, the sketch is as it was."""
        layout = self._sums.first.layout
        regrouping = self._sums.first.regrouping
        encoded = read_groups(groups, self._sums.first.features, regrouping.bands_alone())
        features = regrouping.features_among(encoded.features)
        encoded = dataclasses.replace(encoded, features=features)
        rows = Rows.read(
            scores, encoded, layout.outcome, labels=labels, sample_weight=sample_weight
        )
        sample = rows.sample()
        self._sums = self._sums.plus(tally_of(sample, layout, regrouping))

    def merge(self, other: "Sketch") -> "Sketch":
        """Returns a new sketch of the rows of both."""
        check_sketch(other, "other")
        if (
            other._tally.layout != self._tally.layout
            or other.implied_options() != self.implied_options()
        ):
            raise InputError(
                "`other` is {other!r}, which does not add to {sketch!r}. Make both with the same "
                "score_type, score_range, buckets, regroup and missing_values.",
                sketch=self,
            )
        return Sketch._holding(add(self._tally, other._tally))

    def as_sample(
        self, outcome: Outcome, features: tuple[str, ...] = (), regrouping: Regrouping | None = None
    ) -> Sample:
        """Returns each bucket as one point, for the rest of this package.

        It refuses scores of another scale. Given `features`, groups have them in that order.
        With no `regrouping`, the sketch's own applies.
        """
        if self.score_type != outcome.scale.name:
            raise InputError(
                '{@sketch} holds scores of {@score_type:{held}}, not "{wanted}". Use the same '
                "score_type throughout.",
                held=self.score_type,
                wanted=outcome.scale.name,
            )
        if outcome.scale.ranged and self.score_range != outcome.scale.domain:
            raise InputError(
                "{@sketch} holds points in the range {held}, not {wanted}. Use the same "
                "{@score_range} throughout.",
                held=self.score_range,
                wanted=outcome.scale.domain,
            )
        sums, merged = regrouped(
            with_features(self._tally, features),
            self._tally.regrouping if regrouping is None else regrouping,
        )
        return dataclasses.replace(bucket_points(sums), merged=merged)

    def with_histograms(
        self,
        histograms: Mapping[Group, Histogram],
        features: tuple[str, ...],
        dtypes: tuple[str, ...],
        missing_rows: float = 0.0,
        missing_weight: float = 0.0,
    ) -> "Sketch":
        """Returns a sketch of this layout that holds another tool's checked histograms alone."""
        groups = tuple(sorted(histograms, key=group_order))
        parts = [histograms[group] for group in groups]
        totals = np.array([part.weights.sum() for part in parts])
        squares = np.array([part.weight_squares for part in parts])
        scores = np.concatenate([part.mean_scores for part in parts])
        sample = Sample(
            scores=scores,
            codes=np.repeat(np.arange(len(parts)), [len(part.weights) for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
            labels=np.concatenate([part.mean_labels for part in parts]),
            groups=groups,
            rows=np.array([part.rows for part in parts], dtype=np.float64),
            totals=totals,
            effective_rows=effective_rows(totals, squares),
            features=features,
            dtypes=dtypes,
            missing_rows=missing_rows,
            missing_weight=missing_weight,
            bucketing=Bucketing(least=scores, most=scores),
        )
        return Sketch._holding(tally_of(sample, self._tally.layout, self._tally.regrouping))

    def to_bytes(self) -> bytes:
        """Returns the content of the sketch file."""
        return _dumps(self._tally)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Sketch":
        """Returns the sketch in the content of a sketch file."""
        return Sketch._holding(_loads(content, "The sketch"))

    def save(self, path: files.PathLike) -> None:
        """Writes the sketch file. If that fails, what was at `path` is still there."""
        files.write_bytes(path, self.to_bytes())

    @classmethod
    def load(cls, path: files.PathLike) -> "Sketch":
        """Reads a sketch file."""
        content = files.read_bytes(path, MAX_BYTES)
        return Sketch._holding(_loads(content, str(path)))

    @staticmethod
    def _holding(sums: Tally) -> "Sketch":
        sketch = Sketch.__new__(Sketch)
        sketch._sums = RunningTally(sums)
        return sketch

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        # A pickle holds the versioned format, so that it outlives the classes inside a sketch.
        return Sketch.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        regroup = f", regroup={self.regroup}" if self.regroup else ""
        return (
            f"<Sketch of {len(self._tally.groups):,} groups: score_type={self.score_type!r}, "
            f"score_range={self.score_range}, buckets={self.buckets}{regroup}>"
        )


# A pickle names this public path, which stays when the file moves.
Sketch.__module__ = "rto_tf"


def check_sketch(sketch: Any, name: str = "sketch") -> None:
    """Refuses what is not a sketch, such as the path of one."""
    if not isinstance(sketch, Sketch):
        raise InputError("{name!a} must be an rto_tf.Sketch; got {sketch!r}.")


def _dumps(tally: Tally) -> bytes:
    """Returns the file's content."""
    layout = tally.layout
    header = {
        "format": FORMAT,
        "format_version": VERSION,
        "score_type": layout.score_type,
        "score_range": [layout.low, layout.high],
        "buckets": layout.buckets,
        "group_features": tally.features,
        "feature_dtypes": tally.dtypes,
        "labelled": tally.labelled,
        "missing_rows": None if math.isnan(tally.missing_rows) else tally.missing_rows,
        "missing_weight": tally.missing_weight,
        "groups": [parts_of(group) for group in tally.groups],
        "cells": len(tally.cells),
        "regroup": tally.regrouping.stored(),
        "missing_values": tally.regrouping.missing_values,
    }
    arrays = (
        tally.group_sums.astype("<f8"),
        tally.cells.astype("<i8"),
        tally.cell_sums.astype("<f8"),
    )
    body = b"".join([json.dumps(header).encode(), b"\n", *(array.tobytes() for array in arrays)])
    return body + hashlib.sha256(body).digest()


def _loads(content: bytes, source: str) -> Tally:
    """Returns the sums in a file's content. `source` names the file in errors."""
    with files.parsing(source, "sketch file", "Restore it from a copy, or sketch the rows again."):
        line, _, rest = bytes(memoryview(content)).partition(b"\n")
        header = files.read_header(line, FORMAT, VERSION)
        if hashlib.sha256(content[:-_DIGEST]).digest() != content[-_DIGEST:]:
            raise InputError("its content does not match its checksum")
        tally = _parse(*_upgraded(header, rest[:-_DIGEST]))
        _check(tally)
        return tally


def _upgraded(header: dict[str, Any], arrays: bytes) -> tuple[dict[str, Any], bytes]:
    """Brings a stored sketch up to date."""
    if header["format_version"] < 2:
        header = {**header, "regroup": None}
    if header["format_version"] < 3:
        header = {**header, "missing_values": MISSING_VALUES}
        count = len(header["groups"])
        checksums = np.full(count, np.nan, "<f8").tobytes()
        arrays = arrays[: 24 * count] + checksums + arrays[24 * count :]
    return header, arrays


def _parse(header: dict[str, Any], arrays: bytes) -> Tally:
    groups = tuple(group_of(parts) for parts in header["groups"])
    first = 4 * len(groups)
    second = 4 * len(groups) + header["cells"]
    if len(arrays) != 8 * (second + 3 * header["cells"]):
        raise InputError("its arrays do not have the length that it declares")
    floats = np.frombuffer(arrays, "<f8")
    missing_rows = header["missing_rows"]
    return Tally(
        layout_for(header["score_type"], header["score_range"], header["buckets"]),
        read_feature_names(header["group_features"]),
        tuple(header["feature_dtypes"]),
        Regrouping(header["regroup"], header["missing_values"]),
        header["labelled"] is True,
        groups,
        floats[:first].reshape(4, len(groups)),
        floats[first:second].view("<i8"),
        floats[second:].reshape(3, header["cells"]),
        math.nan if missing_rows is None else check_number("missing_rows", missing_rows),
        check_number("missing_weight", header["missing_weight"]),
    )


def _check(tally: Tally) -> None:
    """Refuses what no sketch can hold, which a checksum alone would let another writer store."""
    arity = len(tally.features) or 1
    for group in tally.groups:
        check_group("groups", group, arity)
    if list(tally.groups) != sorted({*tally.groups}, key=group_order):
        raise InputError("its groups are out of order")
    if tally.groups and (len(tally.dtypes) != arity or {*tally.dtypes} - {*FEATURE_DTYPES}):
        raise InputError("its feature types are wrong")
    if tally.groups and {*tally.regrouping} - {*tally.features}:
        raise InputError("its regrouping names another feature")
    if (tally.cells[1:] <= tally.cells[:-1]).any():
        raise InputError("its buckets are out of order")
    if np.unique(tally.cells // tally.layout.slots).tolist() != list(range(len(tally.groups))):
        raise InputError("its buckets do not match its groups")
    if not np.isfinite(tally.cell_sums).all():
        raise InputError("a sum is not finite")
    if (
        (tally.cell_sums[0] <= 0).any()
        or (tally.group_sums < 0).any()
        or np.isinf(tally.group_sums[[0, 3]]).any()
        or min(tally.missing_weight, tally.missing_rows) < 0
    ):
        raise InputError("a weight or a count is out of range")
