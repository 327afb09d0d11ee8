"""A random sample of bounded size from any number of batches, for scores that no histogram holds.

Each row draws a lot, and each group keeps the rows with its m lowest lots. m is the most at which
all groups together stay within the limit, so a small group is kept whole. More rows can only lower
m, and so reservoirs that were filled apart can be merged.
"""

import io
import json
import zlib
from typing import Any, NamedTuple

import numpy as np

from rto_tf.base.types import Floats, Group, Ints
from rto_tf.data.groups import check_group_count, group_order
from rto_tf.data.sample import Sample, members_of
from rto_tf.data.values import common_dtypes

MOST_ROWS = 10**6
# With over 50 classes there are fewer rows, so that their scores stay within 400 MB.
MOST_SCORES = 50 * MOST_ROWS


class _Rows(NamedTuple):
    """`numbers` are those of the groups. A row with no label has NaN."""

    scores: Floats
    numbers: Ints
    weights: Floats
    labels: Floats
    lots: Floats


class _Layout(NamedTuple):
    """What a `Sample` says besides its points and its groups."""

    features: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    merged: Any = ()
    weightless: tuple[Group, ...] = ()
    missing_rows: float = 0.0
    missing_weight: float = 0.0


class Reservoir:
    """Stands a sample in for rows. Each group's kept rows weigh as much as all of its rows."""

    def __init__(self, limit: int = MOST_ROWS) -> None:
        self._limit, self._held = limit, 0
        self._parts: list[_Rows] = []
        self._numbers: dict[Group, int] = {}
        # For each group, its rows and its weight.
        self._sums = np.zeros((2, 0))
        self._layout = _Layout()

    def add(self, batch: Sample) -> None:
        """Adds checked rows. The same batches in the same order give the same sample."""
        count, scores = len(batch.scores), np.array(batch.scores, order="C")
        lots = np.random.default_rng([zlib.crc32(scores.data), int(self._sums[0].sum())])
        labels = np.full(count, np.nan) if batch.labels is None else batch.labels.copy()
        rows = _Rows(scores, batch.codes, batch.counted("rate").copy(), labels, lots.random(count))
        self._join(batch, list(batch.groups), np.stack([batch.rows, batch.totals]), [rows])

    def merge(self, other: "Reservoir") -> None:
        """Adds the rows that another reservoir has seen."""
        self._join(other._layout, list(other._numbers), other._sums, other._parts)

    @property
    def kept_shares(self) -> Floats:
        """The share of each group's rows that `as_sample` holds, in its order."""
        rows = self._sums[0, self._order()]
        return np.minimum(rows, self._most_per_group()) / rows

    def as_sample(self) -> Sample:
        """Returns the kept rows. Only they count as evidence."""
        rows, order = self._thinned(), self._order()
        groups, totals = tuple(sorted(self._numbers, key=group_order)), self._sums[1, order]
        codes = np.argsort(order)[rows.numbers]
        shares = rows.weights / np.bincount(codes, rows.weights)[codes]
        weights = np.where(self.kept_shares[codes] < 1, shares * totals[codes], rows.weights)
        counts, is_plain = np.bincount(codes).astype(np.float64), (rows.weights == 1).all()
        weightless = tuple(sorted({*self._layout.weightless} - {*groups}, key=group_order))
        layout = self._layout._replace(merged=frozenset(self._layout.merged), weightless=weightless)
        return Sample(
            scores=rows.scores,
            codes=codes,
            weights=None if (weights == 1).all() else weights,
            labels=None if np.isnan(rows.labels).any() else rows.labels,
            groups=groups,
            rows=counts,
            totals=totals,
            effective_rows=counts if is_plain else 1 / np.bincount(codes, shares**2),
            **layout._asdict(),
        )

    def to_bytes(self) -> bytes:
        """Returns it for another process of the same release. It holds rows, so is never stored."""
        buffer, text = io.BytesIO(), json.dumps([self._limit, self._layout, list(self._numbers)])
        np.savez(buffer, text, self._sums, *self._thinned())
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Reservoir":
        """Undoes `to_bytes`."""
        text, sums, *columns = np.load(io.BytesIO(content)).values()
        limit, layout, groups = _as_tuples(json.loads(text.item()))
        reservoir = cls(limit)
        reservoir._join(_Layout(*layout), groups, sums, [_Rows(*columns)])
        return reservoir

    def _join(
        self, layout: Sample | _Layout, groups: list[Group], sums: Floats, parts: list[_Rows]
    ) -> None:
        own = self._layout
        dtypes = layout.dtypes if groups else own.dtypes
        self._layout = _Layout(
            features=layout.features or own.features,
            dtypes=common_dtypes(own.dtypes or dtypes, dtypes),
            merged=tuple({*own.merged, *layout.merged}),
            weightless=tuple({*own.weightless, *layout.weightless}),
            missing_rows=own.missing_rows + layout.missing_rows,
            missing_weight=own.missing_weight + layout.missing_weight,
        )
        if not groups:
            return
        numbers = np.array([self._numbers.setdefault(g, len(self._numbers)) for g in groups])
        check_group_count(len(self._numbers))
        self._sums = np.pad(self._sums, [(0, 0), (0, len(self._numbers) - self._sums.shape[1])])
        self._sums[:, numbers] += sums
        self._parts += [part._replace(numbers=numbers[part.numbers]) for part in parts]
        self._held += sum(len(part.lots) for part in parts)
        self._limit = min(self._limit, MOST_SCORES // parts[0].scores[0].size)
        if self._held > 1.5 * self._limit:
            self._thinned()

    def _order(self) -> Ints:
        return np.array([self._numbers[g] for g in sorted(self._numbers, key=group_order)], int)

    def _most_per_group(self) -> int:
        sizes = np.sort(self._sums[0])
        # What is left for each of the larger groups, if those before are kept whole.
        room = (self._limit - (sizes.cumsum() - sizes)) // np.arange(len(sizes), 0, -1)
        return max(int(room.max(initial=0)), 1)

    def _thinned(self) -> _Rows:
        if not self._parts:
            return _Rows(*np.zeros((len(_Rows._fields), 0), np.int64))
        rows = _Rows._make(map(np.concatenate, zip(*self._parts, strict=True)))
        if self._sums[0].max() > (most := self._most_per_group()):
            members = members_of(rows.numbers, len(self._numbers))
            kept = np.sort(np.concatenate([m[rows.lots[m].argsort()[:most]] for m in members]))
            rows = _Rows._make(np.take(column, kept, 0) for column in rows)
        self._parts, self._held = [rows], len(rows.lots)
        return rows


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
