"""What a model gives a person: a yes or a no, a value, a tier or a class."""

import dataclasses
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, ClassVar, Literal

import numpy as np

from rto_tf.base.checks import check_choice, check_number, check_range
from rto_tf.base.messages import InputError
from rto_tf.base.types import Bools, Floats, Ints
from rto_tf.data.scales import Points, Regression, Scale, ScoreType, scale_for
from rto_tf.data.values import text_of

Favourable = Literal["high", "low"]

DEFAULT_GAMMA = 0.05
# A fit takes time in proportion to the cube of the number of classes.
MOST_OUTCOMES = 1000
# A chance this near to 0 or 1 is certain, but for rounding.
_CERTAIN = 1e-9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Outcome(ABC):
    """A kind of outcome, and how the base model gets it from a score.

    A policy's prediction h is the chance of a yes, a value, or a row with the chance of each tier
    or class. An answer is what one person gets: 0 or 1, a value, or a tier's or class's number.

    Attributes:
        scale: The units of the scores.
        cutoff: For a yes or no, the base model says yes where x is above this. Otherwise 0.
        cutoffs: For tiers, the rising cutoffs.
        names: The names of the tiers, or of the classes once their number is known.
        low, high: Where predictions lie.
        favourable: Which side of the scores, and so of the predictions, a person wants to be on.
    """

    #: Whether predictions are chances, from which a decision is drawn.
    decides: ClassVar[bool] = True
    #: Whether a prediction has a column for each of several answers.
    several: ClassVar[bool] = False
    #: Whether no answer is better or worse than another.
    unordered: ClassVar[bool] = False
    #: What results call a group's mean prediction, and the mean of `quality`.
    rate_word: ClassVar[str] = "rate"
    quality_name: ClassVar[str] = "accuracy"

    scale: Scale
    cutoff: float = 0.0
    cutoffs: tuple[float, ...] = ()
    names: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 1.0
    favourable: Favourable = "high"

    @abstractmethod
    def base(self, scores: Floats) -> Floats:
        """Returns the base model's answer for each row."""

    @abstractmethod
    def checked_gamma(self, gamma: Any) -> float | None:
        """Returns the width of the ramp, or None where a rule has no ramp to widen."""

    @property
    def option_values(self) -> dict[str, Any]:
        """`cutoff` and `output_range` with their defaults filled in; None if one does not apply."""
        return {"cutoff": None, "output_range": None}

    @property
    def count(self) -> int:
        """The number of tiers or classes; 0 if there are none, or if it is not known yet."""
        return len(self.names)

    @property
    def cuts(self) -> tuple["Outcome", ...]:
        """For tiers, the yes or no at each cutoff; otherwise ()."""
        return tuple(
            YesOrNo(scale=self.scale, cutoff=cutoff, favourable=self.favourable)
            for cutoff in self.cutoffs
        )

    @property
    def flags(self) -> bool:
        """Whether a higher decision is the worse one for a person, as with a risk score."""
        return self.decides and self.favourable == "low"

    # Predictions and answers.

    def quality(self, predictions: Floats, labels: Floats) -> Floats:
        """Returns each prediction's expected accuracy or, for values, its squared error."""
        noes = 1 - predictions
        return noes + (predictions - noes) * labels

    def certain(self, answers: Floats | Ints) -> Floats:
        """Returns the predictions under which each row gets its answer for sure."""
        return answers.astype(np.float64, copy=False)

    def likeliest(self, predictions: Floats) -> Ints:
        """Returns each row's likeliest decision."""
        return (predictions > 0.5).astype(np.int64)

    def is_drawn(self, predictions: Floats) -> Bools:
        """Says for each row whether its answer is left to chance."""
        return abs(predictions - 0.5) < 0.5 - _CERTAIN

    def compared(self, predictions: Floats) -> Floats:
        """Returns the columns whose means ε limits."""
        return predictions[:, None]

    def pick(self, predictions: Floats, draws: Floats) -> Ints:
        """Returns the decision that each row's draw in [0, 1) selects."""
        return (draws < predictions).astype(np.int64)

    def toward_favourable(self, rates: Floats) -> Floats:
        """Returns rates of the decision 1 as rates of the favourable decision."""
        return rates if self.favourable == "high" else 1 - rates

    # The one cutoff of a yes or no.

    def require_two_outcomes(self, work: str) -> None:
        """Refuses tiers and classes, for work that needs one prediction per row."""
        if self.several:
            raise InputError(
                "{work} does not take tiers or classes. Pass one {@cutoff}, and one score per row."
            )

    @property
    def break_even(self) -> float:
        """The chance of the label 1 at which a yes and a no are equally good."""
        self.require_two_outcomes("This")
        return self.scale.chance_at(self.cutoff)

    @property
    def cutoff_score(self) -> float:
        """The cutoff in the model's own score units."""
        self.require_two_outcomes("This")
        return float(self.scale.score_at(np.array(self.cutoff)))

    def offset(self, gamma: float) -> float:
        """Returns f at x = 0, under a ramp of the width `gamma`."""
        if not self.scale.takes_cutoff:
            return 0.0
        # γ/2 centres the ramp on the cutoff, so that t = 0 keeps the base model's rate.
        return gamma / 2 - self.scale.gain * self.cutoff

    def turned_round(self) -> "Outcome":
        """Returns the outcome of the scores -x, whose yes is this one's no."""
        gain = self.scale.gain
        low = -self.cutoff - 2 / gain * (1 - self.break_even)
        return YesOrNo(scale=Points(domain=(low, low + 2 / gain), gain=gain), cutoff=-self.cutoff)

    # Words.

    @property
    def answers(self) -> tuple[str, str]:
        """What a reader calls the decisions 0 and 1."""
        return ("no", "yes") if self.favourable == "high" else ("clear", "flagged")

    def title(self, answer: int) -> str:
        """Returns what a sentence calls a tier or a class."""
        name = self.names[answer]
        if name.isdigit():
            return f"{'class' if self.unordered else 'tier'} {name}"
        return name if name.isprintable() else repr(name)

    @property
    def range_in_words(self) -> str:
        """The end of a sentence about a regression's rule; empty if no range is imposed."""
        is_open = math.isinf(self.low) and math.isinf(self.high)
        return "" if is_open else f", kept within [{self.low:g}, {self.high:g}]"


class YesOrNo(Outcome):
    """A yes above one cutoff."""

    def base(self, scores: Floats) -> Floats:
        return (self.scale.x(scores) > self.cutoff).astype(np.float64)

    def checked_gamma(self, gamma: Any) -> float:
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

    @property
    def option_values(self) -> dict[str, Any]:
        return {"cutoff": self.cutoff if self.scale.takes_cutoff else None, "output_range": None}


class Value(Outcome):
    """A regression's prediction, in the target's units."""

    decides = False
    rate_word = "mean"
    quality_name = "error"

    def base(self, scores: Floats) -> Floats:
        return scores

    def checked_gamma(self, gamma: Any) -> None:
        self.scale.refuse("gamma", gamma, "which has no ramp to widen")

    @property
    def option_values(self) -> dict[str, Any]:
        ends = tuple(end if math.isfinite(end) else None for end in (self.low, self.high))
        return {"cutoff": None, "output_range": ends}

    def quality(self, predictions: Floats, labels: Floats) -> Floats:
        return (predictions - labels) ** 2

    def likeliest(self, predictions: Floats) -> Ints:
        return np.zeros(len(predictions), np.int64)

    def is_drawn(self, predictions: Floats) -> Bools:
        return np.zeros(len(predictions), bool)


class _OneOfSeveral(Outcome):
    several = True

    def certain(self, answers: Floats | Ints) -> Floats:
        return (answers[:, None] == np.arange(self.count)).astype(np.float64)

    def likeliest(self, predictions: Floats) -> Ints:
        return predictions.argmax(axis=1)

    def is_drawn(self, predictions: Floats) -> Bools:
        return predictions.max(axis=1) < 1 - _CERTAIN


class Tiers(_OneOfSeveral):
    """The number of cutoffs that a score is above. ε limits the chance of passing each."""

    def base(self, scores: Floats) -> Floats:
        return np.searchsorted(self.cutoffs, self.scale.x(scores)).astype(np.float64)

    def checked_gamma(self, gamma: Any) -> float:
        return min(cut.checked_gamma(gamma) or 0.0 for cut in self.cuts)

    @property
    def option_values(self) -> dict[str, Any]:
        return {"cutoff": self.cutoffs, "output_range": None}

    def compared(self, predictions: Floats) -> Floats:
        return predictions[:, :0:-1].cumsum(axis=1)[:, ::-1]

    def pick(self, predictions: Floats, draws: Floats) -> Ints:
        return (draws[:, None] < self.compared(predictions)).sum(axis=1)


class Classes(_OneOfSeveral):
    """The first of the likeliest classes. ε limits the chance of each."""

    unordered = True

    def base(self, scores: Floats) -> Floats:
        return scores.argmax(axis=1).astype(np.float64)

    def checked_gamma(self, gamma: Any) -> float:
        gamma = DEFAULT_GAMMA if gamma is None else check_number("gamma", gamma)
        if gamma <= 0:
            raise InputError(
                "{@gamma} must be above 0 for classes, whose rates cannot be brought together "
                "without chance; got {gamma:g}. To leave few rows to it, pass 0.001."
            )
        return gamma

    def quality(self, predictions: Floats, labels: Floats) -> Floats:
        return predictions[np.arange(len(labels)), labels.astype(np.int64)]

    def compared(self, predictions: Floats) -> Floats:
        return predictions

    def pick(self, predictions: Floats, draws: Floats) -> Ints:
        return (predictions[:, :-1].cumsum(axis=1) <= draws[:, None]).sum(axis=1)


def outcome_for(
    score_type: Any,
    cutoff: Any = None,
    output_range: Any = None,
    score_range: Any = None,
    favourable: Any = "high",
    outcome_names: Any = None,
) -> Outcome:
    """Returns the outcome that these options describe, or refuses them."""
    scale = scale_for(score_type, score_range)
    check_choice("favourable", favourable, Favourable)
    if not isinstance(scale, Regression):
        scale.refuse("output_range", output_range, "whose predictions lie in [0, 1]")
    if scale.has_columns:
        scale.refuse("cutoff", cutoff, "where the model's answer is the likeliest class")
        return Classes(scale=scale, names=_read_names(outcome_names), favourable=favourable)
    if scale.takes_cutoff and _is_list(cutoff):
        cutoffs = _read_cutoffs(cutoff, scale)
        names = _tier_names(outcome_names, len(cutoffs) + 1)
        return Tiers(scale=scale, cutoffs=cutoffs, names=names, favourable=favourable)
    cutoff = scale.read_cutoff(cutoff)
    if outcome_names is not None:
        raise InputError(
            "{@outcome_names} names tiers or classes; got {outcome_names!r}. Pass a list as "
            "{@cutoff}, or {@score_type:multiclass}, or leave it out."
        )
    if isinstance(scale, Regression):
        ends = (None, None) if output_range is None else output_range
        low, high = check_range("output_range", ends, open_ends=True)
        return Value(scale=scale, low=low, high=high, favourable=favourable)
    return YesOrNo(scale=scale, cutoff=cutoff, favourable=favourable)


def reading_outcome(score_type: Any, score_range: Any = None) -> Outcome:
    """Returns an outcome that can read and bucket scores, for work that has no cutoff.

    `score_range` is the range of a histogram. It is the scale's domain only for points.
    """
    check_choice("score_type", score_type, ScoreType)
    if score_type != Points.name:
        return outcome_for(score_type)
    if score_range is None:
        raise InputError(
            "{@score_range} is needed for {@score_type:{score_type}}, and none came. Pass the "
            "least and the greatest possible score."
        )
    ends = check_range("score_range", score_range)
    return outcome_for(score_type, sum(ends) / 2, score_range=ends)


def _is_list(cutoff: Any) -> bool:
    is_sequence = isinstance(cutoff, Sequence) and not isinstance(cutoff, str | bytes)
    return is_sequence or getattr(cutoff, "ndim", 0) == 1


def _read_cutoffs(given: Iterable[Any], scale: Scale) -> tuple[float, ...]:
    cutoffs = tuple(scale.read_cutoff(check_number("cutoff", each)) for each in given)
    if not 0 < len(cutoffs) < MOST_OUTCOMES:
        raise InputError(
            "{@cutoff} must list from 1 to {most:,} cutoffs; got {count:,}. Pass one for each step "
            "from a tier to the next.",
            most=MOST_OUTCOMES - 1,
            count=len(cutoffs),
        )
    if any(low >= high for low, high in itertools.pairwise(cutoffs)):
        raise InputError(
            "{@cutoff} must rise from each cutoff to the next; got {cutoffs!l}. Give each one "
            "once, from the lowest to the highest, also where low scores are favourable."
        )
    return cutoffs


def _tier_names(given: Any, count: int) -> tuple[str, ...]:
    names = _read_names(given) or numbered(count)
    if len(names) != count:
        raise InputError(
            "{@cutoff} makes {count} tiers, but {@outcome_names} has {names!l}. Name each tier, "
            "from the lowest scores to the highest."
        )
    return names


def numbered(count: int) -> tuple[str, ...]:
    """Returns the names of outcomes that the user has not named."""
    return tuple(map(str, range(count)))


def _read_names(given: Any) -> tuple[str, ...]:
    """Checks the option `outcome_names`. Without it there are none."""
    if given is None:
        return ()
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping | Set)
    names = [text_of("outcome_names", name) for name in given] if is_list else []
    if None in names or not 2 <= len(set(names)) == len(names) <= MOST_OUTCOMES:
        raise InputError(
            "{@outcome_names} must list from 2 to {most:,} different names, in the order of the "
            "outcomes; got {given!r}.",
            most=MOST_OUTCOMES,
        )
    return tuple(map(str, names))


def classes_of(labels: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """Returns the class that each label stands for: the one of that name, or else of that number.

    Where the names could be taken for numbers, as for one to five stars, only the names count.
    """
    by_number = not all(map(str.isdigit, names)) and {*names}.isdisjoint(numbered(len(names)))
    known = {name: number for number, name in enumerate(names)}
    if by_number:
        known |= {str(number): number for number in range(len(names))}
    if strays := [label for label in labels if label not in known]:
        raise InputError(
            "{@labels} holds {strays!l}, and the classes are {names!l}{numbers}. Correct those "
            "labels, or name the columns of the scores with {@outcome_names}.",
            strays=strays,
            numbers=f", or 0 to {len(names) - 1}" if by_number else "",
        )
    return known


def check_order(argument: str, columns: Sequence[str], names: Sequence[str]) -> None:
    """Refuses columns that have the classes' names in another order."""
    if sorted(columns) == sorted(names) and list(columns) != list(names):
        raise InputError(
            "{argument!a} has the classes in the order {columns!l}, and {@outcome_names} in the "
            "order {names!l}. Put them in one order."
        )
