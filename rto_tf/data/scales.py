"""What a score means. This is the only place that knows one type of score from another."""

import dataclasses
import itertools
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from rto_tf.base.checks import check_choice, check_number, check_range
from rto_tf.base.messages import InputError, Message
from rto_tf.base.types import Floats, Ints
from rto_tf.data.outcomes import MOST_OUTCOMES, read_outcome_names

ScoreType = Literal[
    "probability", "logit", "margin", "points", "regression", "multiclass", "multiclass_logit"
]
Favourable = Literal["high", "low"]

DEFAULT_GAMMA = 0.05
# How far past a bound a score may lie and still count as rounding: a few float32 steps.
ROUNDING = 1e-6
# Beyond this, squares and sums of squares overflow.
LARGEST = 1e150
# A logit beyond this is as certain as any, and sums of such logits cannot overflow.
LARGEST_LOGIT = 1e6
# How far from 1 a row of probabilities may sum. It allows for a softmax in half precision.
SUM_SLACK = 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scale(ABC):
    """A type of score, with the options that give it its meaning.

    A rule works on x, which is the score itself or, for a logit, its probability. It turns x
    into the merit of a yes, f = gain · x + offset.

    Attributes:
        domain: Where the scores lie. An end may be infinite.
        cutoff: The base model says yes where x is above this. It is 0 where there is no decision.
        cutoffs: For tiers, the rising cutoffs. Then `cutoff` is infinite.
        names: The names of the tiers, or of the classes once their number is known.
        low, high: Where predictions lie.
        favourable: Which side of the scores, and so of the predictions, a person wants to be on.
    """

    name: ClassVar[ScoreType]
    #: Whether a prediction is the chance of a yes. If not, it is a value in the target's units.
    decides: ClassVar[bool]
    #: Whether x is the sigmoid of the score.
    logistic: ClassVar[bool] = False
    #: How many columns an output of these scores may have.
    widths: ClassVar[tuple[int, ...]] = (1,)
    #: Whether the user states the domain, as `score_range`.
    ranged: ClassVar[bool] = False
    #: Whether a row has a score for each class.
    vector: ClassVar[bool] = False

    domain: tuple[float, float] = (-math.inf, math.inf)
    cutoff: float = 0.0
    cutoffs: tuple[float, ...] = ()
    names: tuple[str, ...] = ()
    gain: float = 1.0
    low: float = 0.0
    high: float = 1.0
    favourable: Favourable = "high"

    @classmethod
    @abstractmethod
    def of(cls, cutoff: Any, output_range: Any, score_range: Any) -> "Scale":
        """Checks the options, and returns the scale that they describe."""

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The options of `of` with their defaults filled in; None where one does not apply."""

    @abstractmethod
    def checked_gamma(self, gamma: Any) -> float | None:
        """Returns the width of the ramp, or None where a rule has no ramp to widen."""

    @abstractmethod
    def base(self, scores: Floats) -> Floats:
        """Returns what the base model answers: its outcome, or with no decisions its scores."""

    @abstractmethod
    def quality(self, predictions: Floats, labels: Floats) -> Floats:
        """Returns each prediction's expected accuracy or, with no decisions, its squared error."""

    @property
    def several(self) -> bool:
        """Whether a prediction is a chance for each outcome, as for tiers and for classes."""
        return self.vector or bool(self.cutoffs)

    @property
    def count(self) -> int:
        """The number of tiers or classes; 0 if there are none, or if it is not known yet."""
        return len(self.names)

    @property
    def cuts(self) -> tuple["Scale", ...]:
        """For tiers, the scale of a yes or no at each cutoff."""
        return tuple(
            dataclasses.replace(self, cutoff=c, cutoffs=(), names=()) for c in self.cutoffs
        )

    def title(self, outcome: int) -> str:
        """Returns what a sentence calls a tier or a class."""
        name = self.names[outcome]
        if name.isdigit():
            return f"{'class' if self.vector else 'tier'} {name}"
        return name if name.isprintable() else repr(name)

    def certain(self, outcomes: Floats | Ints) -> Floats:
        """Returns the chances, of shape (n, C), under which each row gets its outcome for sure."""
        return (outcomes[:, None] == np.arange(self.count)).astype(np.float64)

    def compared(self, h: Floats) -> Floats:
        """Returns what ε limits: the chance of each class, or that of passing each cutoff."""
        return h if self.vector else h[:, :0:-1].cumsum(axis=1)[:, ::-1]

    def pick(self, h: Floats, u: Floats) -> Ints:
        """Returns the outcome that each row's draw u in [0, 1) selects."""
        if self.vector:
            return (h[:, :-1].cumsum(axis=1) <= u[:, None]).sum(axis=1)
        if self.cutoffs:
            return (u[:, None] < self.compared(h)).sum(axis=1)
        return (u < h).astype(np.int64)

    def require_two_outcomes(self, work: str) -> None:
        """Refuses tiers and classes, for work that needs one prediction per row."""
        if self.several:
            raise InputError(
                "{work} does not take tiers or classes. Pass one {@cutoff}, and one score per row."
            )

    @property
    def bounded(self) -> bool:
        """Whether every score lies in a finite domain."""
        return math.isfinite(self.domain[0])

    @property
    def accepted(self) -> tuple[float, float]:
        """The least and the greatest score that is accepted, rounding error included."""
        if not self.bounded:
            return -LARGEST, LARGEST
        rounding = ROUNDING * max(map(abs, self.domain))
        return self.domain[0] - rounding, self.domain[1] + rounding

    @property
    def usual_range(self) -> tuple[float, float] | None:
        """The range that a histogram of these scores covers, unless that depends on the model."""
        return self.domain if self.bounded else None

    @property
    def no_and_yes(self) -> tuple[float, float]:
        """The scores that stand for a certain no and a certain yes."""
        return self.domain

    @property
    def break_even(self) -> float:
        """The chance of the label 1 at which a yes and a no are equally good."""
        self.require_two_outcomes("This")
        return self.cutoff

    @property
    def cutoff_score(self) -> float:
        """The cutoff in the model's own score units."""
        self.require_two_outcomes("This")
        return float(self.score_at(np.array(self.cutoff)))

    @property
    def answers(self) -> tuple[str, str]:
        """What a reader calls the decisions 0 and 1."""
        return ("no", "yes") if self.favourable == "high" else ("clear", "flagged")

    @property
    def range_in_words(self) -> str:
        """The end of a sentence about a regression's rule; empty if no range is imposed."""
        is_open = math.isinf(self.low) and math.isinf(self.high)
        return "" if is_open else f", kept within [{self.low:g}, {self.high:g}]"

    def toward_favourable(self, rates: Floats) -> Floats:
        """Returns rates of the decision 1 as rates of the favourable decision."""
        return rates if self.favourable == "high" else 1 - rates

    def turned_round(self) -> "Scale":
        """Returns the scale of the scores -x, on which a yes is this one's no."""
        low = -self.cutoff - 2 / self.gain * (1 - self.break_even)
        return Points(domain=(low, low + 2 / self.gain), cutoff=-self.cutoff, gain=self.gain)

    def offset(self, gamma: float) -> float:
        """Returns f at x = 0, under a ramp of the width `gamma`."""
        return 0.0

    def x(self, scores: Floats) -> Floats:
        """Returns the scores on the scale on which a ramp is straight."""
        return scores

    def score_at(self, x: Floats) -> Floats:
        """Undoes `x`. An x that no score reaches gives an infinite one."""
        return x

    def likelier_kind(self, least: float, most: float) -> type["Scale"]:
        """Returns the kind that scores from `least` to `most`, outside the domain, seem to be."""
        # Logits have both signs, and are seldom far from 0.
        return Logit if least < 0 and max(-least, most) <= 100 and not self.ranged else Points

    def of_two_columns(self, columns: Floats) -> Floats:
        """Returns one score for each row of (no, yes)."""
        return columns[:, 1]

    def are_two_scores(self, columns: Floats) -> bool:
        """Says whether two columns are plainly separate scores, and not those of (no, yes)."""
        return False

    def advice(self, least: float, most: float) -> Message:
        """Says what to do about scores from `least` to `most`, some of which are not accepted."""
        return Message("Rescale them.")

    @classmethod
    def _refuse(cls, name: str, value: Any, reason: str) -> None:
        if value is not None:
            raise InputError(
                "{name!a} does not apply to {@score_type:{kind}}, {reason}; got {value!r}. "
                "Leave {name!a} out.",
                kind=cls.name,
            )


class Classification(Scale):
    """Scores of a model that says yes or no."""

    decides = True
    widths: ClassVar[tuple[int, ...]] = (1, 2)

    def checked_gamma(self, gamma: Any) -> float:
        if gamma is None and self.cutoffs:
            return min(cut.checked_gamma(None) or 0.0 for cut in self.cuts)
        if gamma is None:
            # Near a cutoff of 0 or 1 the rows are packed close, so the ramp narrows with it.
            return min(DEFAULT_GAMMA, self.break_even / 2, (1 - self.break_even) / 2)
        gamma = check_number("gamma", gamma)
        if gamma < 0:
            raise InputError(
                "{@gamma} is the width of the ramp and must be 0 or more; got {gamma}. For a "
                "plain cutoff, pass 0."
            )
        return gamma + 0.0

    def base(self, scores: Floats) -> Floats:
        if self.cutoffs:
            return np.searchsorted(self.cutoffs, self.x(scores)).astype(np.float64)
        return (self.x(scores) > self.cutoff).astype(np.float64)

    def quality(self, predictions: Floats, labels: Floats) -> Floats:
        return predictions * labels + (1 - predictions) * (1 - labels)

    @classmethod
    def _refuse_output_range(cls, output_range: Any) -> None:
        cls._refuse("output_range", output_range, "whose predictions lie in [0, 1]")


class WithCutoff(Classification):
    """Scores whose cutoff the user can set."""

    @property
    def settings(self) -> dict[str, Any]:
        return {"cutoff": self.cutoffs or self.cutoff, "output_range": None}

    def offset(self, gamma: float) -> float:
        # γ/2 centres the ramp on the cutoff, so that t = 0 keeps the base model's rate.
        return gamma / 2 - self.gain * self.cutoff


class Probability(WithCutoff):
    """The chance of a yes, as the model sees it."""

    name: ClassVar[ScoreType] = "probability"

    @classmethod
    def of(cls, cutoff: Any, output_range: Any, score_range: Any) -> Scale:
        cls._refuse_output_range(output_range)
        cutoff = 0.5 if cutoff is None else check_number("cutoff", cutoff)
        if not 0 < cutoff < 1:
            raise InputError(
                "{@cutoff} must lie strictly between 0 and 1; got {cutoff}. Give it as a "
                "probability, also for logits; for points, pass {@score_type:points} and "
                "{@score_range}."
            )
        domain = (-math.inf, math.inf) if cls.logistic else (0.0, 1.0)
        return cls(domain=domain, cutoff=cutoff, gain=2.0)

    def are_two_scores(self, columns: Floats) -> bool:
        return not self.logistic and bool((abs(columns.sum(axis=1) - 1) > SUM_SLACK).any())

    def advice(self, least: float, most: float) -> Message:
        if self.likelier_kind(least, most) is Logit:
            return Message("If these are logits, pass {@score_type:logit}.")
        return Message(
            "If these are points, such as a credit score or a percentage, pass "
            "{@score_type:points} with {@score_range} and {@cutoff} in points. If they are logits, "
            "pass {@score_type:logit}."
        )


class Logit(Probability):
    """The log of the odds of a yes. Its cutoff is given as a probability."""

    name = "logit"
    logistic = True

    @property
    def no_and_yes(self) -> tuple[float, float]:
        # The sigmoid of 20 is 1 in float32.
        return -20.0, 20.0

    @property
    def accepted(self) -> tuple[float, float]:
        return -sys.float_info.max, sys.float_info.max

    @property
    def usual_range(self) -> tuple[float, float]:
        # Outside this, a probability is within 1.2e-7 of 0 or 1.
        return -16.0, 16.0

    def x(self, scores: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-scores))

    def score_at(self, x: Floats) -> Floats:
        p = np.clip(x, 0, 1)
        with np.errstate(divide="ignore"):
            return np.log(p) - np.log1p(-p)

    def of_two_columns(self, columns: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return columns[:, 1] - columns[:, 0]

    def advice(self, least: float, most: float) -> Message:
        return Scale.advice(self, least, most)


class Margin(Classification):
    """A score in [-1, 1] whose sign is the decision, as in the paper."""

    name = "margin"

    @classmethod
    def of(cls, cutoff: Any, output_range: Any, score_range: Any) -> Scale:
        cls._refuse_output_range(output_range)
        cls._refuse("cutoff", cutoff, "which is not a probability")
        return cls(domain=(-1.0, 1.0))

    @property
    def settings(self) -> dict[str, Any]:
        return {"cutoff": None, "output_range": None}

    @property
    def break_even(self) -> float:
        return 0.5

    def advice(self, least: float, most: float) -> Message:
        return Message(
            "If these are logits, pass {@score_type:logit}; for another bounded score, pass "
            "{@score_type:points} with {@score_range} and {@cutoff}."
        )


class Points(WithCutoff):
    """Any bounded score, such as a credit score or a decile, with a cutoff in the same points.

    The rule is the one for probabilities, after the range is mapped onto [0, 1].
    """

    name = "points"
    widths = (1,)
    ranged = True

    @classmethod
    def of(cls, cutoff: Any, output_range: Any, score_range: Any) -> Scale:
        cls._refuse_output_range(output_range)
        if score_range is None or cutoff is None:
            raise InputError(
                "{@score_type:points} needs {absent!a}. Give {@score_range}, the least and the "
                "greatest possible score, and {@cutoff}, the score above which the model says yes; "
                "for a credit score these may be (300, 850) and 660.",
                absent="score_range" if score_range is None else "cutoff",
            )
        low, high = check_range("score_range", score_range)
        if not low < (cutoff := check_number("cutoff", cutoff)) < high:
            raise InputError(
                "{@cutoff} must lie strictly inside {@score_range}, between {low:g} and {high:g}; "
                "got {cutoff:g}. Give it in points. The model says yes above it, so for 5 or more "
                "pass 4.5."
            )
        return cls(domain=(low, high), cutoff=cutoff, gain=2 / (high - low))

    @property
    def break_even(self) -> float:
        return (super().break_even - self.domain[0]) / (self.domain[1] - self.domain[0])

    def advice(self, least: float, most: float) -> Message:
        return Message(
            "Widen {@score_range} to every score that the model can give, or remove the rows whose "
            "score is a code for no score."
        )


class Regression(Scale):
    """A predicted value, in the target's units."""

    name = "regression"
    decides = False

    @classmethod
    def of(cls, cutoff: Any, output_range: Any, score_range: Any) -> Scale:
        cls._refuse("cutoff", cutoff, "which is not a probability")
        ends = (None, None) if output_range is None else output_range
        low, high = check_range("output_range", ends, open_ends=True)
        return cls(low=low, high=high)

    @property
    def settings(self) -> dict[str, Any]:
        ends = tuple(end if math.isfinite(end) else None for end in (self.low, self.high))
        return {"cutoff": None, "output_range": ends}

    def checked_gamma(self, gamma: Any) -> None:
        self._refuse("gamma", gamma, "which has no ramp to widen")

    def base(self, scores: Floats) -> Floats:
        return scores

    def quality(self, predictions: Floats, labels: Floats) -> Floats:
        return (predictions - labels) ** 2


class Multiclass(Classification):
    """The chance of each class, as the model sees it. Its answer is the first of the likeliest."""

    name: ClassVar[ScoreType] = "multiclass"
    vector = True

    @classmethod
    def of(cls, cutoff: Any, output_range: Any, score_range: Any) -> Scale:
        cls._refuse_output_range(output_range)
        cls._refuse("cutoff", cutoff, "where the model's answer is the likeliest class")
        return cls(domain=(-math.inf, math.inf) if cls.logistic else (0.0, 1.0))

    @property
    def settings(self) -> dict[str, Any]:
        return {"cutoff": None, "output_range": None}

    def checked_gamma(self, gamma: Any) -> float:
        if (width := DEFAULT_GAMMA if gamma is None else check_number("gamma", gamma)) <= 0:
            raise InputError(
                "{@gamma} must be above 0 for classes, whose rates cannot be brought together "
                "without chance; got {gamma:g}. To leave few rows to it, pass 0.001.",
                gamma=width,
            )
        return width

    def base(self, scores: Floats) -> Floats:
        return scores.argmax(axis=1).astype(np.float64)

    def quality(self, predictions: Floats, labels: Floats) -> Floats:
        return predictions[np.arange(len(labels)), labels.astype(np.int64)]

    def advice(self, least: float, most: float) -> Message:
        return Message("If these are logits, pass {@score_type:multiclass_logit}.")


class MulticlassLogit(Multiclass):
    """What a softmax turns into the chance of each class."""

    name = "multiclass_logit"
    logistic = True

    @property
    def accepted(self) -> tuple[float, float]:
        return -sys.float_info.max, sys.float_info.max

    def x(self, scores: Floats) -> Floats:
        with np.errstate(over="ignore"):
            p = scores - scores.max(axis=1, keepdims=True)
        np.exp(p, out=p)
        p /= p.sum(axis=1, keepdims=True)
        return p


_SCALES: dict[str, type[Scale]] = {
    kind.name: kind
    for kind in (Probability, Logit, Margin, Points, Regression, Multiclass, MulticlassLogit)
}


def scale_for(
    score_type: Any,
    cutoff: Any = None,
    output_range: Any = None,
    score_range: Any = None,
    favourable: Any = "high",
    outcome_names: Any = None,
) -> Scale:
    """Returns the scale that these options describe, or refuses them."""
    check_choice("score_type", score_type, ScoreType)
    check_choice("favourable", favourable, Favourable)
    kind = _SCALES[score_type]
    if score_range is not None and not kind.ranged:
        raise InputError(
            "{@score_range} is for {@score_type:points}, not {@score_type:{kind}}; got "
            "{score_range!r}. Pass that type, or leave {@score_range} out.",
            kind=score_type,
        )
    is_list = isinstance(cutoff, Sequence) or getattr(cutoff, "ndim", 0) == 1
    if is_list and issubclass(kind, WithCutoff) and not isinstance(cutoff, str | bytes):
        scale = _tiers(
            [kind.of(check_number("cutoff", c), output_range, score_range) for c in cutoff]
        )
    else:
        scale = kind.of(cutoff, output_range, score_range)
    names = read_outcome_names(outcome_names, scale.several, len(scale.cutoffs))
    return dataclasses.replace(scale, favourable=favourable, names=names)


def _tiers(cuts: Sequence[Scale]) -> Scale:
    cutoffs = tuple(cut.cutoff for cut in cuts)
    if not 0 < len(cuts) < MOST_OUTCOMES:
        raise InputError(
            "{@cutoff} must list from 1 to {most:,} cutoffs; got {count:,}. Pass one for each step "
            "from a tier to the next.",
            most=MOST_OUTCOMES - 1,
            count=len(cuts),
        )
    if any(low >= high for low, high in itertools.pairwise(cutoffs)):
        raise InputError(
            "{@cutoff} must rise from each cutoff to the next; got {cutoffs!l}. Give each one "
            "once, from the lowest to the highest, also where low scores are favourable."
        )
    return dataclasses.replace(cuts[0], cutoff=math.inf, cutoffs=cutoffs)


def reading_scale(score_type: Any, score_range: Any = None) -> Scale:
    """Returns a scale that can read and bucket scores, for work that has no cutoff.

    `score_range` is the range of a histogram. It is the scale's domain only for points.
    """
    check_choice("score_type", score_type, ScoreType)
    if not _SCALES[score_type].ranged:
        return scale_for(score_type)
    if score_range is None:
        raise InputError(
            "{@score_range} is needed for {@score_type:{kind}}, and none came. Pass the least and "
            "the greatest possible score.",
            kind=score_type,
        )
    ends = check_range("score_range", score_range)
    return scale_for(score_type, sum(ends) / 2, score_range=ends)
