"""The ramp: h = clip((f - t) / γ, low, high), with a threshold t for each group."""

import dataclasses
from collections.abc import Sequence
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

    Attributes:
        thresholds: Each group's t.
        widths: Each group's own width, in place of γ, or None if all have γ.
        unseen: The threshold of a group that the rule was not fitted for.
    """

    scale: Scale
    gamma: float
    thresholds: Floats = dataclasses.field(default_factory=lambda: np.zeros(0))
    widths: Floats | None = None
    unseen: float = 0.0

    @property
    def offset(self) -> float:
        """f at x = 0."""
        return self.scale.offset(self.gamma)

    def at(self, thresholds: Floats, widths: Floats | None = None) -> "Ramp":
        """Returns the same ramp for groups with these thresholds."""
        return dataclasses.replace(self, thresholds=thresholds, widths=widths)

    def harmless(self) -> "Ramp":
        """Returns the ramp with `unseen` as near the cutoff as it can be if nobody is to lose."""
        scale = self.scale
        if not scale.decides:
            return self
        at_cutoff = scale.gain * scale.cutoff + self.offset
        # The margin keeps rounding from putting a row at the cutoff onto the ramp.
        margin = 1e-14 * (1 + abs(self.offset))
        is_high = scale.favourable == "high"
        edge = at_cutoff - self.gamma - margin if is_high else at_cutoff + margin
        return dataclasses.replace(self, unseen=edge)

    def f(self, x: Floats) -> Floats:
        """Returns f, the scale on which thresholds live."""
        f = x * self.scale.gain
        f += self.offset
        return f

    def x_ends(self) -> tuple[Floats, Floats]:
        """Returns the x at which each group's ramp starts, and the x at which it ends."""
        start, end = (
            (self.thresholds + self._widths * h - self.offset) / self.scale.gain
            for h in (self.scale.low, self.scale.high)
        )
        return start, end

    def predict(self, scores: Floats, codes: Ints) -> Floats:
        scale, h = self.scale, np.empty(len(scores))
        # The x at which f equals the threshold. Worked out once per group, it saves two passes.
        feet = (self.thresholds - self.offset) / scale.gain
        slopes = scale.gain / self._widths
        for start in range(0, len(scores), CHUNK):
            rows = slice(start, start + CHUNK)
            # The codes are in range; in its default mode `take` would write through a buffer.
            part = feet.take(codes[rows], mode="clip", out=h[rows])
            np.subtract(scale.x(scores[rows]), part, out=part)
            part *= slopes if self.widths is None else np.take(slopes, codes[rows])
            part.clip(scale.low, scale.high, out=part)
        return h

    def take(self, groups: Ints) -> "Ramp":
        widths = None if self.widths is None else np.append(self.widths, self.gamma)[groups]
        return self.at(np.append(self.thresholds, self.unseen)[groups], widths)

    def followed_by(self, others: Sequence["Ramp"]) -> "Ramp":
        ramps: list[Any] = [self, *others]
        widths = None if self.widths is None else np.concatenate([ramp.widths for ramp in ramps])
        return self.at(np.concatenate([ramp.thresholds for ramp in ramps]), widths)

    def parameters(self) -> dict[str, list[Any]]:
        widths = {} if self.widths is None else {"widths": self.widths.tolist()}
        return {"thresholds": self.thresholds.tolist(), **widths}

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
        return self.scale.gain / float(np.min(self._widths, initial=self.gamma))

    def bends(self) -> tuple[Floats, Floats]:
        start, end = self.x_ends()
        return self.scale.score_at(start), self.scale.score_at(end)

    def figures(self, group: int) -> dict[str, str]:
        if not self.scale.ranged:
            return {"threshold": f"{self.thresholds[group]:+.6g}"}
        # In points, a threshold on the scale of f would mean nothing to a reader.
        return {"cutoff": f"{np.mean(self._of(group).bends()):.6g}"}

    def in_words(self, group: int) -> str:
        if not self.scale.decides:
            return self._shift_in_words(float(self.thresholds[group]))
        ramp, (low, high), (no, yes) = self._of(group), self.scale.domain, self.scale.answers
        start, end = (float(ends[0]) for ends in ramp.bends())
        if start >= high:
            return f"always {no}"
        if end <= low:
            return f"always {yes}"
        if start <= low and end >= high:
            least, most = ramp.predict(np.array([low, high]), np.zeros(2, dtype=np.int64))
            return (
                f"{yes} with a chance of {least:.1%} at the lowest score, {most:.1%} at the highest"
            )
        # Enough digits to tell the ends of a narrow ramp apart.
        fewest = 1 if self.scale.ranged else 4
        digits = next((d for d in range(fewest, 16) if end - start > 10.0 ** (1 - d)), 16)
        below = f"always {no} below {start:.{digits}f}" if start > low else _never(no)
        above = f"always {yes} above {end:.{digits}f}" if end < high else _never(yes)
        return f"{below}, {above}"

    @property
    def caption(self) -> str:
        if self.scale.decides:
            no, yes = self.scale.answers
            return (
                f"Below a group's ramp the decision is always {no}, and above it always {yes}. On "
                "the ramp it is drawn at random, with a chance that rises with the score."
            )
        limits = ", up to the limits of the output range" if self.scale.range_in_words else ""
        return (
            f"Every prediction in a group moves by the same amount{limits}. That brings the means "
            "together, not the whole distributions."
        )

    @property
    def _widths(self) -> Floats | float:
        return self.gamma if self.widths is None else self.widths

    def _of(self, group: int) -> "Ramp":
        widths = None if self.widths is None else self.widths[[group]]
        return self.at(self.thresholds[[group]], widths)

    def _shift_in_words(self, threshold: float) -> str:
        shift = f"score {'-' if threshold > 0 else '+'} {abs(threshold):.6g}"
        return (shift if threshold else "score unchanged") + self.scale.range_in_words


def _never(answer: str) -> str:
    return f"never a certain {answer}" if answer in ("no", "yes") else f"never certainly {answer}"
