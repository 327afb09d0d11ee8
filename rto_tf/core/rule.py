"""The rule h = clip((f - t) / γ, low, high), in NumPy. layers/graph_rule.py is its twin."""

import dataclasses
import math

import numpy as np

from rto_tf.core.options import Options
from rto_tf.core.types import Floats

# The interval in which each bounded type of score lies.
DOMAINS = {"probability": (0.0, 1.0), "margin": (-1.0, 1.0)}
# How far past a bound a score may lie and still count as rounding: a few float32 steps.
ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class Rule:
    """The constants of the rule. f = gain · x + offset, where x is the score or its sigmoid."""

    logistic: bool
    gain: float
    offset: float
    gamma: float
    low: float
    high: float
    # The base model says yes when x is above this. None for regression.
    cutoff: float | None

    @classmethod
    def of(cls, options: Options) -> "Rule":
        """Returns the rule that the options describe."""
        gamma, cutoff = options.gamma, options.cutoff
        if gamma is None:
            low, high = options.output_range or (None, None)
            low, high = -math.inf if low is None else low, math.inf if high is None else high
            return cls(False, 1.0, 0.0, 1.0, low, high, None)
        if cutoff is None:
            return cls(False, 1.0, 0.0, gamma, 0.0, 1.0, 0.0)
        # γ/2 centres the ramp on the cutoff, so that t = 0 keeps the base model's rate.
        offset = gamma / 2 - 2 * cutoff
        return cls(options.score_type == "logit", 2.0, offset, gamma, 0.0, 1.0, cutoff)

    def x(self, scores: Floats) -> Floats:
        """Returns the scores on the scale on which the rule is linear."""
        if not self.logistic:
            return scores
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-scores))

    def f(self, x: Floats) -> Floats:
        """Returns f, the scale on which thresholds live."""
        f = x * self.gain
        f += self.offset
        return f

    def predict(self, scores: Floats, thresholds: Floats | float) -> Floats:
        """Returns h, given each row's threshold."""
        return self.ramp(scores, self.foot(thresholds))

    def foot(self, thresholds: Floats | float) -> Floats:
        """Returns the x at which f equals the threshold."""
        return np.subtract(thresholds, self.offset) / self.gain

    def ramp(self, scores: Floats, feet: Floats, out: Floats | None = None) -> Floats:
        """Returns h, given each row's `foot`. Worked out once a group, that saves two passes."""
        h = np.subtract(self.x(scores), feet, out=out)
        h *= self.gain / self.gamma
        return h.clip(self.low, self.high, out=h)

    def base(self, scores: Floats) -> Floats:
        """Returns the base model's decisions as 0 or 1; for regression, its scores."""
        if self.cutoff is None:
            return scores
        return (self.x(scores) > self.cutoff).astype(np.float64)

    def x_ends(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """Returns the x at or below which h is `low`, and the x at or above which it is `high`."""
        start = (thresholds + self.gamma * self.low - self.offset) / self.gain
        return start, (thresholds + self.gamma * self.high - self.offset) / self.gain

    def score_ends(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """Returns `x_ends` in the model's own units. An end that no logit reaches is infinite."""
        start, end = self.x_ends(thresholds)
        return (_logit(start), _logit(end)) if self.logistic else (start, end)


def _logit(p: Floats) -> Floats:
    p = np.clip(p, 0, 1)
    with np.errstate(divide="ignore"):
        return np.log(p) - np.log1p(-p)
