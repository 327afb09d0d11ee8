"""The criteria of fairness: what must be alike across groups, and which solver makes it so."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from rto_tf.base.messages import InputError, listing, shown, warn
from rto_tf.data.sample import FEW_ROWS, RateName, Sample
from rto_tf.rules.curve import Curve
from rto_tf.rules.ramp import Ramp
from rto_tf.rules.rule import Rule
from rto_tf.solvers.odds import FALSE, TRUE, OddsSolver
from rto_tf.solvers.problem import ExactSolver, Goal
from rto_tf.solvers.quantiles import QuantileSolver
from rto_tf.solvers.rate import ErrorRateSolver, RateSolver
from rto_tf.stats.comparison import Compared

_LABELS: dict[RateName, int] = {TRUE: 1, FALSE: 0}
# More curves than this would not fit in a policy file.
_MOST_CURVES = 5000


@dataclasses.dataclass(frozen=True)
class Criterion:
    """Says what must be alike across groups, and fits a rule that makes it so.

    Attributes:
        name, title: The value of the option `criterion`, and what a report calls it.
        compares: What is compared. The criterion's gap is the largest of their gaps.
        stratum_solver: Returns the exact solver for the groups of one stratum.
        for_decisions: Whether it is for decisions, for a regression's values, or (None) both.
    """

    name: str
    title: str
    compares: tuple[Compared, ...]
    stratum_solver: Callable[[Sample, Goal], ExactSolver]
    for_decisions: bool | None = True

    @property
    def rates(self) -> list[RateName]:
        """The rates that it compares."""
        return [rate for rate in self.compares if rate != "distribution"]

    @property
    def error_rates(self) -> dict[RateName, int]:
        """The error rates that it compares, each with the label of the rows that count."""
        return {rate: label for rate, label in _LABELS.items() if rate in self.compares}

    @property
    def one_rate(self) -> RateName | None:
        """The rate, if it brings just one rate into a band."""
        first, *others = self.compares
        return None if others or first == "distribution" else first

    def solver_ramp(self, ramp: Ramp) -> Ramp:
        """Returns the ramp that its solver fills in, given the one that the options describe."""
        return ramp

    def blank_rule(self, ramp: Ramp) -> Rule:
        """Returns its kind of rule, for no groups. `ramp` is the one that the options describe."""
        return self.solver_ramp(ramp)

    def require_labels(self, sample: Sample) -> None:
        """Refuses rows on which the criterion cannot even be measured."""
        if self.error_rates and sample.labels is None:
            raise InputError(
                "{@criterion:{name}} needs {@labels}, and none came. Pass the true outcomes; they "
                "are needed to fit and to audit, never to serve.",
                name=self.name,
            )

    def validate(self, sample: Sample, goal: Goal) -> None:
        """Refuses rows that it cannot fit, and warns of groups that it can only partly serve."""
        self.require_labels(sample)
        if self.error_rates and not all(sample.has_rate(rate).any() for rate in _LABELS):
            raise InputError(
                "{@labels} holds only one value, so errors of one kind cannot be told from the "
                "other. Pass rows of both outcomes, with 1 for a yes."
            )
        for rate, label in self.error_rates.items():
            _warn_of_few_labels(sample, rate, label)


class _EqualizedOdds(Criterion):
    """Each group gets a ramp of its own width."""

    def solver_ramp(self, ramp: Ramp) -> Ramp:
        return ramp.at(np.zeros(0), np.zeros(0))

    def validate(self, sample: Sample, goal: Goal) -> None:
        super().validate(sample, goal)
        x = goal.ramp.outcome.scale.x(sample.scores)
        advantages = sample.rate_of(TRUE, x) - sample.rate_of(FALSE, x)
        if np.isnan(advantages).all():
            raise InputError(
                "No group has rows of both {@labels}, so the label is the group and there are no "
                "errors to compare. Check the two columns."
            )
        if reversed_groups := np.flatnonzero(advantages <= 1e-12).tolist():
            warn(
                "In {groups!l} the model does no better than chance: rows labelled 1 do not score "
                "higher than the others. No rule is ever turned round, so equal odds can give "
                "every group little more than a coin toss. Check the labels of those groups, merge "
                "them into others, or allow a larger {@epsilon}.",
                groups=[sample.groups[k] for k in reversed_groups],
            )


class _DistributionParity(Criterion):
    """The gap is the largest Kolmogorov–Smirnov distance between two groups."""

    def blank_rule(self, ramp: Ramp) -> Rule:
        return Curve(ramp.outcome)

    def validate(self, sample: Sample, goal: Goal) -> None:
        if len(sample.groups) > _MOST_CURVES:
            raise InputError(
                "{@criterion:{name}} stores a curve for each group, and takes at most {most:,} "
                "groups; {@groups} has {count:,}. Merge small groups, or cross fewer features.",
                name=self.name,
                most=_MOST_CURVES,
                count=len(sample.groups),
            )


def _error_rate_parity(rate: RateName) -> Criterion:
    title = f"Equal {rate.replace('_', ' ')}s"
    solver = functools.partial(ErrorRateSolver, rate=rate)
    return Criterion(f"{rate}_parity", title, (rate,), solver)


CRITERIA = {
    criterion.name: criterion
    for criterion in (
        Criterion("statistical_parity", "Statistical parity", ("rate",), RateSolver, None),
        _error_rate_parity(TRUE),
        _error_rate_parity(FALSE),
        _EqualizedOdds("equalized_odds", "Equalized odds", (TRUE, FALSE), OddsSolver),
        _DistributionParity(
            "distribution_parity", "Equal distributions", ("distribution",), QuantileSolver, False
        ),
    )
}


def _warn_of_few_labels(sample: Sample, rate: RateName, label: int) -> None:
    words = rate.replace("_", " ")
    sizes = sample.sizes(rate)
    if absent := np.flatnonzero(~sample.has_rate(rate)).tolist():
        warn(
            "No row of {groups!l} has the label {label}, so there is no {words} to bring within "
            "{@epsilon}. The fit leaves that rate free. Add rows, or merge small groups.",
            groups=[sample.groups[k] for k in absent],
            words=words,
        )
    if few := np.flatnonzero(sizes < FEW_ROWS * (1 - 1e-9)).tolist():
        warn(
            "Groups with under {least} effective rows of the label {label} have an uncertain "
            "{words} on new data: {groups}. Add rows, or merge small groups.",
            least=FEW_ROWS,
            words=words,
            groups=listing(
                sorted(few, key=sizes.__getitem__),
                lambda k: f"{shown(sample.groups[k])} ({sizes[k]:.3g} rows)",
            ),
        )
