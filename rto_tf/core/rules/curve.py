"""The curve: each group's scores pass through a rising, piecewise linear function of its own."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from rto_tf.core.data.sample import Sample, members_of
from rto_tf.core.data.scales import Scale
from rto_tf.core.rules.rule import Rule
from rto_tf.core.types import Floats, Ints

MOST_KNOTS = 1000

# A curve's knots: rising scores, and the value that each becomes.
Knots = tuple[Floats, Floats]
_UNCHANGED: Knots = (np.zeros(1), np.zeros(1))


@dataclasses.dataclass(frozen=True, eq=False)
class Curve(Rule):
    """h = clip(score + shift, low, high), where the shift is interpolated between the knots.

    Beyond its first and last knots a curve keeps their shift, so it goes on with slope 1.
    """

    scale: Scale
    knots: tuple[Knots, ...]

    def predict(self, scores: Floats, codes: Ints) -> Floats:
        h = np.empty(len(scores))
        for (at, values), rows in zip(self.knots, members_of(codes, len(self.knots)), strict=True):
            own = scores[rows]
            h[rows] = own + np.interp(own, at, values - at)
        return h.clip(self.scale.low, self.scale.high, out=h)

    def take(self, groups: Ints) -> "Curve":
        knots = tuple(_UNCHANGED if k < 0 else self.knots[k] for k in groups.tolist())
        return Curve(self.scale, knots)

    def followed_by(self, others: Sequence["Curve"]) -> "Curve":
        return Curve(self.scale, tuple(knots for curve in (self, *others) for knots in curve.knots))

    def parameters(self) -> dict[str, list[Any]]:
        return {"curves": [(at.tolist(), values.tolist()) for at, values in self.knots]}

    def pieces(self, scores: Floats, codes: Ints) -> Ints:
        # Its bends are many and slight, so none is worth splitting a bucket at.
        return np.zeros(len(scores), dtype=np.int64)

    def bucket_errors(self, sample: Sample) -> Floats:
        assert sample.bucketing is not None
        ends = (sample.bucketing.least, sample.scores, sample.bucketing.most)
        # The score's own mean is exact, so only the shift can be off, and it is flat at the ends.
        first, last = (knot[sample.codes] for knot in self.bends())
        inner = [np.clip(scores, first, last) for scores in ends]
        unclipped = Curve(dataclasses.replace(self.scale, low=-np.inf, high=np.inf), self.knots)
        spans = np.maximum(
            inner[2] - inner[0],
            unclipped.predict(inner[2], sample.codes) - unclipped.predict(inner[0], sample.codes),
        )
        lowest, highest = (self.predict(scores, sample.codes) for scores in (ends[0], ends[2]))
        is_cut = ((lowest == self.scale.low) | (highest == self.scale.high)) & (ends[0] < ends[2])
        is_cut &= np.isfinite(lowest + highest)
        return np.where(is_cut, np.maximum(spans, highest - lowest), spans)

    @property
    def steepness(self) -> float:
        slopes = (np.diff(values) / np.diff(at) for at, values in self.knots)
        return max(float(each.max(initial=1.0)) for each in slopes)

    def bends(self) -> tuple[Floats, Floats]:
        first, last = np.array([at[[0, -1]] for at, _ in self.knots]).T
        return first, last

    def figures(self, group: int) -> dict[str, str]:
        return {"knots": f"{len(self.knots[group][0]):,}"}

    def in_words(self, group: int) -> str:
        at, values = self.knots[group]
        kept = self.scale.range_in_words
        if (at == values).all():
            return "score unchanged" + kept
        shown = np.unique(np.round(np.array([0.1, 0.5, 0.9]) * (len(at) - 1)).astype(int))
        return ", ".join(f"{at[k]:.4g} becomes {values[k]:.4g}" for k in shown) + kept

    @property
    def caption(self) -> str:
        return (
            "Each group's predictions move along a rising curve of its own, which keeps their "
            "order within the group and brings the whole distributions together."
        )
