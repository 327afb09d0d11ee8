"""The ramp: h = clip((f - t) / γ, low, high), with a threshold t for each group."""

import dataclasses
import math
from typing import Any

import numpy as np

from rto_tf.core.data.sample import Sample
from rto_tf.core.data.scales import Scale
from rto_tf.core.rules.rule import Rule
from rto_tf.core.types import CHUNK, Floats, Ints


@dataclasses.dataclass(frozen=True, eq=False)
class Ramp(Rule):
    """h rises along a straight line of width γ from `scale.low` to `scale.high`.

    For a classifier that is from a certain no to a certain yes. For regression γ is 1, so the
    rule subtracts t from the score and keeps the result within the output range.
    """

    scale: Scale
    gamma: float
    thresholds: Floats = dataclasses.field(default_factory=lambda: np.zeros(0))

    @property
    def offset(self) -> float:
        """f at x = 0."""
        return self.scale.offset(self.gamma)

    def at(self, thresholds: Floats) -> "Ramp":
        """Returns the same ramp with these thresholds."""
        return dataclasses.replace(self, thresholds=thresholds)

    def f(self, x: Floats) -> Floats:
        """Returns f, the scale on which thresholds live."""
        f = x * self.scale.gain
        f += self.offset
        return f

    def x_ends(self) -> tuple[Floats, Floats]:
        """Returns the x at which each group's ramp starts, and the x at which it ends."""
        start, end = (
            (self.thresholds + self.gamma * h - self.offset) / self.scale.gain
            for h in (self.scale.low, self.scale.high)
        )
        return start, end

    def predict(self, scores: Floats, codes: Ints) -> Floats:
        scale, h = self.scale, np.empty(len(scores))
        # The x at which f equals the threshold. Worked out once per group, it saves two passes.
        feet = (self.thresholds - self.offset) / scale.gain
        for start in range(0, len(scores), CHUNK):
            rows = slice(start, start + CHUNK)
            # The codes are in range; in its default mode `take` would write through a buffer.
            part = feet.take(codes[rows], mode="clip", out=h[rows])
            np.subtract(scale.x(scores[rows]), part, out=part)
            part *= scale.gain / self.gamma
            part.clip(scale.low, scale.high, out=part)
        return h

    def take(self, groups: Ints) -> "Ramp":
        return self.at(np.append(self.thresholds, 0.0)[groups])

    def parameters(self) -> dict[str, list[Any]]:
        return {"thresholds": self.thresholds.tolist()}

    def pieces(self, scores: Floats, codes: Ints) -> Ints:
        start, end = self.bends()
        return np.add(scores > start[codes], scores >= end[codes], dtype=np.int64)

    def bucket_errors(self, sample: Sample) -> Floats:
        # Only a bucket that holds an end of the ramp is inexact. h is convex around the lower end
        # and concave around the upper one, so its mean lies between h at the mean and the chord.
        assert sample.bucketing is not None
        least, most, codes = sample.bucketing.least, sample.bucketing.most, sample.codes
        bends = sum(
            ((least < end[codes]) & (end[codes] < most)).astype(int) for end in self.bends()
        )
        with np.errstate(invalid="ignore"):
            lowest, middle, highest = (self.predict(s, codes) for s in (least, sample.scores, most))
            chord = lowest + (highest - lowest) * (sample.scores - least) / (most - least)
            anywhere = np.maximum(highest - middle, middle - lowest)
            errors = np.where(
                (bends == 1) & np.isfinite(most - least), abs(chord - middle), anywhere
            )
        return np.where(bends == 0, 0.0, errors)

    @property
    def steepness(self) -> float:
        return self.scale.gain / self.gamma

    def bends(self) -> tuple[Floats, Floats]:
        start, end = self.x_ends()
        return self.scale.score_at(start), self.scale.score_at(end)

    def figures(self) -> dict[str, Floats]:
        return {"threshold": self.thresholds}

    def in_words(self, group: int) -> str:
        if not self.scale.decides:
            return self._shift_in_words(float(self.thresholds[group]))
        start, end = (float(ends[0]) for ends in self.at(self.thresholds[[group]]).bends())
        low, high = self.scale.domain
        if start >= high:
            return "always no"
        if end <= low:
            return "always yes"
        # Enough digits to tell the ends of a narrow ramp apart.
        digits = next((d for d in range(4, 16) if end - start > 10.0 ** (1 - d)), 16)
        no = f"always no below {start:.{digits}f}" if start > low else "never a certain no"
        yes = f"always yes above {end:.{digits}f}" if end < high else "never a certain yes"
        return f"{no}, {yes}"

    @property
    def caption(self) -> str:
        if self.scale.decides:
            return (
                "Below a group's ramp the decision is always no, and above it always yes. On the "
                "ramp it is drawn at random, with a chance that rises with the score."
            )
        limits = ", up to the limits of the output range" if self._is_clipped else ""
        return (
            f"Every prediction in a group moves by the same amount{limits}. That brings the means "
            "together, not the whole distributions."
        )

    @property
    def _is_clipped(self) -> bool:
        return math.isfinite(self.scale.low) or math.isfinite(self.scale.high)

    def _shift_in_words(self, threshold: float) -> str:
        shift = f"score {'-' if threshold > 0 else '+'} {abs(threshold):.6g}"
        kept = f", kept within [{self.scale.low:g}, {self.scale.high:g}]"
        return (shift if threshold else "score unchanged") + kept * self._is_clipped
