"""The curve: each group's scores pass through a rising, piecewise linear function of its own."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rto_tf.base.messages import InputError
from rto_tf.base.types import Floats, Ints
from rto_tf.data.outcomes import Outcome
from rto_tf.data.sample import Sample, members_of
from rto_tf.rules.rule import Parameters, Rule, check_names

MOST_KNOTS = 1000

# A curve's knots: rising scores, and the value that each becomes.
Knots = tuple[Floats, Floats]
UNCHANGED: Knots = (np.zeros(1), np.zeros(1))


@dataclasses.dataclass(frozen=True, eq=False)
class Curve(Rule):
    """h = clip(score + shift, low, high), where the shift is interpolated between the knots.

    Beyond its first and last knots a curve keeps their shift, so it goes on with slope 1.
    """

    outcome: Outcome
    knots: tuple[Knots, ...] = ()

    def predict(self, scores: Floats, membership: Ints) -> Floats:
        h = np.empty(len(scores))
        for (at, values), rows in zip(
            self.knots, members_of(membership, len(self.knots)), strict=True
        ):
            part = scores[rows]
            h[rows] = part + np.interp(part, at, values - at)
        return h.clip(self.outcome.low, self.outcome.high, out=h)

    def take(self, groups: Ints) -> "Curve":
        knots = tuple(UNCHANGED if k < 0 else self.knots[k] for k in groups.tolist())
        return Curve(self.outcome, knots)

    def followed_by(self, others: Sequence["Curve"]) -> "Curve":
        return Curve(
            self.outcome, tuple(knots for curve in (self, *others) for knots in curve.knots)
        )

    def parameters(self) -> Parameters:
        # Adding 0.0 turns -0.0 into 0.0, so that equal policies make equal files.
        return {"curves": [tuple(tuple((v + 0.0).tolist()) for v in pair) for pair in self.knots]}

    def with_parameters(self, given: Parameters) -> "Curve":
        check_names(given, ["curves"])
        return Curve(self.outcome, tuple(map(_checked_knots, given["curves"])))

    def _arrays(self) -> dict[str, Floats]:
        # A curve repeats its last knot until it has MOST_KNOTS.
        padded = [np.pad(k, [(0, 0), (0, MOST_KNOTS - len(k[0]))], "edge") for k in self.knots]
        return {"curves": np.stack(padded, axis=-1)}

    def with_arrays(self, arrays: Mapping[str, Floats]) -> "Curve":
        padded = np.moveaxis(arrays["curves"], -1, 0)[:-1]
        return self.with_parameters({"curves": [k[:, : k[0].argmax() + 1] for k in padded]})

    def bucket_errors(self, sample: Sample) -> Floats:
        assert sample.bucketing is not None
        ends = (sample.bucketing.least, sample.scores, sample.bucketing.most)
        # The score's own mean is exact, so only the shift can be off, and it is flat at the ends.
        first, last = (knot[sample.codes] for knot in self.bends())
        inner = [np.clip(scores, first, last) for scores in ends]
        unclipped = Curve(dataclasses.replace(self.outcome, low=-np.inf, high=np.inf), self.knots)
        spans = np.maximum(
            inner[2] - inner[0],
            unclipped.predict(inner[2], sample.codes) - unclipped.predict(inner[0], sample.codes),
        )
        lowest, highest = (self.predict(scores, sample.codes) for scores in (ends[0], ends[2]))
        is_cut = ((lowest == self.outcome.low) | (highest == self.outcome.high)) & (
            ends[0] < ends[2]
        )
        is_cut &= np.isfinite(lowest + highest)
        return np.where(is_cut, np.maximum(spans, highest - lowest), spans)

    @property
    def steepness(self) -> float:
        slopes = (np.diff(values) / np.diff(at) for at, values in self.knots)
        return max((float(each.max(initial=1.0)) for each in slopes), default=1.0)

    def bends(self) -> tuple[Floats, Floats]:
        first, last = np.array([at[[0, -1]] for at, _ in self.knots]).T
        return first, last

    def in_words(self, group: int) -> str:
        at, values = self.knots[group]
        kept = self.outcome.range_in_words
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


def _checked_knots(value: Any) -> Knots:
    try:
        knots = np.array(value)
    except ValueError:
        knots = np.zeros(0)
    is_pair = knots.ndim == 2 and len(knots) == 2 and 0 < knots.shape[1] <= MOST_KNOTS
    if is_pair and knots.dtype.kind in "iuf" and (abs(knots) < 1e300).all():
        at, values = knots + 0.0
        if (np.diff(at) > 0).all() and (np.diff(values) >= 0).all():
            return at, values
    raise InputError(
        "Each of {@curves} must be (scores, values): up to {most:,} rising scores, and as many "
        "finite values that never fall; got {value!r}.",
        most=MOST_KNOTS,
    )
