"""From a sample to a policy, by the criterion's exact solver."""

import bisect
import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import numpy as np

from rto_tf.base.messages import Message, RTOWarning, listing, shown, silenced, warn
from rto_tf.base.types import Floats, Group, Ints
from rto_tf.buckets.accumulator import SampleAccumulator
from rto_tf.buckets.bends import bucket_errors
from rto_tf.buckets.row_buckets import BucketSolver, buckets_for, thinned
from rto_tf.buckets.summary import RereadBuckets, Summary
from rto_tf.data.sample import Sample, members_of
from rto_tf.policy.borrowing import (
    borrowers,
    tiny_groups,
    with_borrowed_rows,
    without_groups,
    without_tiny_groups,
)
from rto_tf.policy.criteria import Criterion
from rto_tf.policy.fitted_on import FittedOn
from rto_tf.policy.inference import Inference
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy, predictions
from rto_tf.policy.validation import check_epsilon, compared_parts, validate_fit
from rto_tf.rules.ramp import Ramp
from rto_tf.rules.rule import Rule
from rto_tf.rules.shares import base_shares, shares_under
from rto_tf.rules.tiers import TierRamps
from rto_tf.solvers.assurance import Assurance, AssuranceByFeature
from rto_tf.solvers.classes import ClassSolver
from rto_tf.solvers.offsets import OffsetSolver
from rto_tf.solvers.problem import (
    ExactSolver,
    Goal,
    LeaveAloneBy,
    OutOfReachError,
    Solution,
    StrataSolver,
)
from rto_tf.solvers.steps import StepSolver, narrow_ramp, with_unknown_step
from rto_tf.solvers.untouched import SkipIfMet
from rto_tf.stats.gaps import compare, gap_of

_MOST_LEFT_TO_CHANCE = 0.2
# Where groups borrow, a fit is corrected until the overall rate is kept to this.
_RATE_TOLERANCE = 1e-7
_MOST_CORRECTIONS = 8


class CoarseBucketsWarning(RTOWarning):
    """Buckets that are too wide to hold the gap to ε."""


def solver_for(criterion: Criterion, sample: Sample, goal: Goal) -> ExactSolver:
    """Returns the criterion's solver for a validated sample, inside those that the goal adds."""
    if goal.sums_offsets:
        return OffsetSolver(sample, goal, criterion.rates[0])
    solver = criterion.stratum_solver
    goal = dataclasses.replace(goal, ramp=criterion.solver_ramp(goal.ramp))
    if goal.ramp.outcome.unordered:
        solver = ClassSolver
    elif goal.ramp.outcome.decides and goal.rho in ("optimal", "preserve"):
        solver = functools.partial(SkipIfMet, rates=criterion.rates, solver=solver)
    if not goal.ramp.gamma:
        goal = dataclasses.replace(
            goal, leave_alone_by=np.full(len(sample.groups), LeaveAloneBy.STEP)
        )
        solver = functools.partial(StepSolver, rate=criterion.rates[0], solver=solver)
    return StrataSolver(sample, goal, solver) if goal.within else solver(sample, goal)


class Fitter:
    """The exact solver for a validated sample, at any ε. For many rows it uses fewer points."""

    def __init__(self, sample: Sample, options: Options, shared_by: int = 1) -> None:
        options = options.with_count(sample.scores.shape[-1])
        self._sample = sample
        self._options = options
        self._buckets = None
        sample = with_borrowed_rows(sample, options)
        # Two classes have one gap between them.
        self._shared_by = options.outcome.count if options.outcome.count > 2 else shared_by
        # The points behind the latest solution. Unless groups borrow, their rates are the rows'.
        self.points = sample
        needs_all_rows = options.outcome.scale.needs_all_rows or options.blank_rule.reads.is_vector
        if not options.fairness.rates:
            self.points = thinned(sample)
        elif not needs_all_rows:
            ramp = narrow_ramp(options.goal.ramp)
            self._buckets = buckets_for(sample, ramp, options.fits_on_labels)
        self._solver = self._solver_for(options.goal)

    def solve(
        self, epsilon: float, search_end: Any = None, leave_alone_by: Ints | None = None
    ) -> Solution:
        """Returns the solution, with the sample's groups. `leave_alone_by` is a `Goal`'s."""
        options = self._options
        goal = dataclasses.replace(self._options.goal, leave_alone_by=leave_alone_by)
        solution = self._run(
            self._solver if leave_alone_by is None else self._solver_for(goal), epsilon
        )
        has_loans = not goal.sums_offsets and borrowers(self._sample, options).any()
        if options.rho == "preserve" and has_loans:
            solution = self._keeping_real_rate(solution, goal, epsilon)
        if options.assurance:
            promise = self._promise(goal, options.assurance)
            trials = [solution.rule]
            # The margins depend a little on the rates, and those on the margins.
            for _ in range(2):
                margins = promise.margins(trials, self.points, epsilon)
                if all((margins[r] <= 1.02 * goal.margins.get(r, -1)).all() for r in margins):
                    break
                goal = dataclasses.replace(goal, margins=margins)
                solution = self._run(self._solver_for(goal), epsilon)
                trials.append(solution.rule)
            promise.check(solution.rule, self.points, goal, epsilon)
        return dataclasses.replace(solution, rule=_completed(solution.rule, self.points, options))

    def _promise(self, goal: Goal, assurance: float) -> Assurance | AssuranceByFeature:
        rates = self._options.fairness.rates
        if self._options.cross:
            return Assurance(self._sample, goal, rates, assurance, self._shared_by)
        return AssuranceByFeature(self._sample, goal, rates[0], assurance)

    def _keeping_real_rate(self, solution: Solution, goal: Goal, epsilon: float) -> Solution:
        """Solves again until the overall rate is kept on the real rows, not on the borrowed."""
        sample = self._sample
        is_tiny = tiny_groups(sample, self._options)
        lenders_only = ~borrowers(sample, self._options)
        real = without_groups(sample, is_tiny | lenders_only)
        numbers = _numbers_of(real, sample)
        # Plain cutoffs move in whole rows, so further rounds would only swing to and fro.
        for _ in range(_MOST_CORRECTIONS if goal.ramp.gamma else 1):
            offsets = _rate_changes(solution.rule, self.points)
            offsets[lenders_only] = 0
            if real.groups:
                offsets[numbers] -= _rate_changes(solution.rule.take(numbers), real)
            allowed_for = 0.0 if goal.rate_offsets is None else goal.rate_offsets
            if _overall_change(offsets - allowed_for, sample, goal.within) <= _RATE_TOLERANCE:
                break
            goal = dataclasses.replace(goal, rate_offsets=offsets)
            try:
                solution = self._run(self._solver_for(goal), epsilon, solution.search_end)
            except OutOfReachError:
                # The cutoffs that were found before are within the limit.
                break
        return solution

    def policy(self, options: Options) -> Policy:
        """Returns the policy for options that differ from the fitter's in ε at most."""
        return _policy(self.solve(options.epsilon).rule, self._sample, self.points, options)

    def refusal(self, error: OutOfReachError, epsilon: float) -> OutOfReachError:
        """Returns the error for a limit that is out of reach, with the nearest one that is not."""
        least = self._least_above(epsilon)
        # A larger ε beside `min_ratio` would allow a lower ratio than it seems to.
        if (highest_ratio := self._highest_ratio(epsilon)) is not None:
            return OutOfReachError(
                "{@min_ratio=}{ratio:g} is out of reach. {error} The highest ratio that works here "
                "is {@min_ratio=}{highest_ratio:g}.",
                ratio=self._options.min_ratio,
                highest_ratio=highest_ratio,
                least=least,
            )
        remedy = Message("")
        if least is not None and self._options.gamma == 0:
            # With plain cutoffs a larger ε can fail where a smaller one works, if seldom.
            remedy = Message(" A limit that works here is {@epsilon=}{least:g}.")
        elif least is not None:
            remedy = Message(" The smallest limit that works here is {@epsilon=}{least:g}.")
        return OutOfReachError(
            "{@epsilon=}{epsilon:g} is out of reach. {error}{remedy}", least=least, remedy=remedy
        )

    def _highest_ratio(self, epsilon: float) -> float | None:
        """Returns the highest `min_ratio` that works, in thousandths; None if none was asked."""
        if self._options.min_ratio == 1:
            return None
        works = 0
        fails = math.ceil(1000 * self._options.min_ratio)
        while fails - works > 1:
            middle = (works + fails) // 2
            options = dataclasses.replace(self._options, min_ratio=middle / 1000)
            if fitter_for(self._sample, options)._reaches(epsilon):
                works = middle
            else:
                fails = middle
        return works / 1000 if works else None

    def _least_above(self, epsilon: float) -> float | None:
        """Returns a round ε that works where the one before does not, or None if none works."""
        options = self._options
        limits = [thousandths / 1000 for thousandths in range(1, 1001)]
        if not options.gap_is_a_share:
            spread = float(np.ptp(without_tiny_groups(self._sample, options).scores))
            scale = math.floor(math.log10(spread or 1))
            powers = range(scale - 6, scale + 1)
            limits = [float(f"{digits}e{power}") for power in powers for digits in range(100, 1000)]
        if not self._reaches(limits[-1]):
            return None
        first = bisect.bisect_right(limits[:-1], epsilon)
        return limits[bisect.bisect_left(limits, True, first, len(limits) - 1, key=self._reaches)]

    def _reaches(self, epsilon: float) -> bool:
        try:
            self.solve(epsilon)
        except OutOfReachError:
            return False
        return True

    def _solver_for(self, goal: Goal) -> ExactSolver:
        criterion = self._options.fairness
        if self._buckets is None:
            return solver_for(criterion, self.points, goal)
        return BucketSolver(self._buckets, lambda points: solver_for(criterion, points, goal))

    def _run(self, solver: ExactSolver, epsilon: float, search_end: Any = None) -> Solution:
        solution = solver.solve(epsilon, search_end)
        if isinstance(solver, BucketSolver):
            self.points = solver.points
        return solution


def _rate_changes(rule: Rule, points: Sample) -> Floats:
    """Returns how far a rule moves each group's rate or, for classes, each of its shares."""
    if rule.outcome.several:
        return shares_under(rule, points)[0] - base_shares(points, rule.outcome)
    return points.group_means(rule.predict_sample(points) - points.base(rule.outcome))


def _overall_change(changes: Floats, sample: Sample, within: tuple[str, ...]) -> float:
    """Returns how far `_rate_changes` move the overall rate, with no stratum cancelling another."""
    strata = sample.strata(within)
    columns = changes.reshape(len(strata), -1).T
    return max(abs(np.bincount(strata, sample.shares * column)).sum() for column in columns)


class _TierFitter(Fitter):
    """Fits each cutoff on its own, and then sees to it that no group's ramps cross.

    Ramps of one width are sorted. A ramp may also cross the plain step of a cutoff that was left
    alone. Then, in that stratum, both become steps if both may, and otherwise both become ramps.
    """

    def __init__(self, sample: Sample, options: Options) -> None:
        self._sample = sample
        self._options = options
        self.points = sample
        self._cuts = [Fitter(sample, cut, len(options.cuts)) for cut in options.cuts]

    def solve(
        self, epsilon: float, search_end: Any = None, leave_alone_by: Ints | None = None
    ) -> Solution:
        strata = self._sample.strata(self._options.goal.within)
        ways = np.full((len(self._cuts), strata.max() + 1), LeaveAloneBy.EITHER)
        ramps = [self._ramp(cut, epsilon) for cut in range(len(self._cuts))]
        while (rule := TierRamps(self._options.outcome, tuple(ramps)).sorted()).crossings().any():
            groups, lower = np.nonzero(rule.crossings())
            is_step = rule.widths[groups, lower] == 0
            ramp = lower + is_step
            step = lower + ~is_step
            where = strata[groups]
            is_new = ways[ramp, where] == LeaveAloneBy.EITHER
            ways[ramp[is_new], where[is_new]] = LeaveAloneBy.STEP
            ways[step[~is_new], where[~is_new]] = LeaveAloneBy.RAMP
            for cut in np.unique(np.where(is_new, ramp, step)).tolist():
                ramps[cut] = self._ramp(cut, epsilon, ways[cut, strata])
        return Solution(rule)

    def _ramp(self, cut: int, epsilon: float, leave_alone_by: Ints | None = None) -> Ramp:
        try:
            return cast(Ramp, self._cuts[cut].solve(epsilon, leave_alone_by=leave_alone_by).rule)
        except OutOfReachError as error:
            raise OutOfReachError(
                "{error} That is at the cutoff {cutoff:g}.",
                error=error,
                cutoff=self._options.outcome.cutoffs[cut],
            ) from None


def fitter_for(sample: Sample, options: Options) -> Fitter:
    """Returns the exact solver for a validated sample."""
    return _TierFitter(sample, options) if options.cuts else Fitter(sample, options)


@contextlib.contextmanager
def _within_reach(fitter: Fitter, epsilon: float) -> Iterator[None]:
    try:
        yield
    except OutOfReachError as error:
        raise fitter.refusal(error, epsilon) from None


def solve(sample: Sample, options: Options) -> Solution:
    """Returns the exact solution for a validated sample. Its groups are in the sample's order."""
    fitter = fitter_for(sample, options)
    with _within_reach(fitter, options.epsilon):
        return fitter.solve(options.epsilon)


def policy_for(sample: Sample, options: Options) -> Policy:
    """Returns the policy that a validated sample gives."""
    fitter = fitter_for(sample, options)
    with _within_reach(fitter, options.epsilon):
        policy = fitter.policy(options)
    _warn_of_chance(policy, _real_points(sample, fitter.points, options))
    return policy


def policies_for(sample: Sample, options: Options, epsilons: Iterable[float]) -> list[Policy]:
    """Returns the policy for each distinct ε, by rising ε, but for those that are out of reach."""
    variants = {dataclasses.replace(options, epsilon=epsilon) for epsilon in epsilons}
    fitter = fitter_for(sample, options)
    policies = []
    refusals = []
    for variant in sorted(variants, key=lambda variant: variant.epsilon):
        check_epsilon(variant)
        try:
            policies.append(fitter.policy(variant))
        except OutOfReachError as error:
            refusals.append((error, variant.epsilon))
    if not policies:
        raise fitter.refusal(*refusals[-1])
    return policies


def points_for_a_fit(options: Options, can_read_again: bool) -> SampleAccumulator:
    """Returns what gathers the batches of a fit. `refined` brings back the detail that it skips."""
    # A regression needs its detail everywhere, and not only at the ends of a ramp.
    return SampleAccumulator(options.outcome, lean=can_read_again and options.outcome.decides)


def refined(summary: Summary, read: Callable[[], Iterable[Sample]], options: Options) -> Sample:
    """Returns a summary's buckets, with those that matter to a fit opened by reading again."""
    buckets = RereadBuckets(summary, read)
    # Its warnings, and its refusal of ε, come again with the fit itself.
    with silenced(), contextlib.suppress(OutOfReachError):
        validate_fit(buckets.sample(), options)
        BucketSolver(buckets, lambda points: fitter_for(points, options)).solve(options.epsilon)
    return buckets.sample()


def left_alone(sample: Sample, options: Options) -> Rule | None:
    """Returns the rule for a model that is within its limits already, and else None. For SGD."""
    goal = options.with_count(sample.scores.shape[-1]).goal
    solver = solver_for(options.fairness, with_borrowed_rows(sample, options), goal)
    if not isinstance(solver, SkipIfMet | ClassSolver | OffsetSolver):
        return None
    solution = solver.untouched(options.epsilon)
    return None if solution is None else solution.rule


def policy_from(rule: Rule, sample: Sample, options: Options) -> Policy:
    """Returns the policy of a rule that SGD fitted, given the sample before any group borrowed.

    The rule numbers the groups as the sample does.
    """
    points = with_borrowed_rows(sample, options)
    policy = _policy(_completed(rule, points, options), sample, points, options)
    _warn_of_chance(policy, _real_points(sample, points, options))
    return policy


def _completed(rule: Rule, points: Sample, options: Options) -> Rule:
    """Gives a rule its way for unknown groups."""
    unknown = options.blank_rule.unknown_parameters()
    can_be_unknown = unknown is not None and options.groups_at_serving
    if can_be_unknown and options.rho not in ("optimal", "preserve"):
        with_step = with_unknown_step(rule.for_groups(points.groups), points, options.goal)
        unknown = with_step.unknown_parameters()
    return rule.with_unknown(unknown)


def _real_points(sample: Sample, points: Sample, options: Options) -> Sample:
    """Returns points that give the true rates of the groups whose figures may be shown.

    `points` are a solver's, which are fewer than the rows, and serve unless some are borrowed.
    """
    return without_tiny_groups(sample, options) if borrowers(sample, options).any() else points


def _policy(rule: Rule, sample: Sample, points: Sample, options: Options) -> Policy:
    points = _real_points(sample, points, options)
    public = without_tiny_groups(sample, options)
    public_rule = rule.for_groups(sample.groups)
    if public is not sample and not rule.reads.is_vector:
        public_rule = public_rule.take(_numbers_of(public, sample))
    if rule.outcome.several:
        both = base_shares(points, rule.outcome), shares_under(public_rule, points)[0]
        gaps = [_gap_of_shares(shares, points, options) for shares in both]
        rates: list[Any] = [points.shares @ shares for shares in both]
    else:
        both = points.base(options.outcome), public_rule.predict_sample(points)
        gaps = [_gap(h, points, options) for h in both]
        rates = [*map(points.mean, both)]
    if not options.fairness.rates:
        # These points are only some of the rows, whose own mean an outlier can move.
        rates = [rate - rates[0] + public.mean(public.scores) for rate in rates]
    inference = None
    if rule.reads.is_vector:
        inference = inference_of(rule, sample, options)
        if others := sample.ungrouped:
            theirs = (
                others.mean(others.base(options.outcome)),
                others.mean(rule.predict_sample(others)),
            )
            weights = public.totals.sum(), others.totals.sum()
            rates = np.average([rates, theirs], axis=0, weights=weights).tolist()
    borrowed = list(itertools.compress(sample.groups, borrowers(sample, options)))
    record = FittedOn.of(sample, public, gaps, rates, borrowed, inference)
    groups = options.rule_groups(sample.groups)
    shares = shares_of(sample, options)
    return Policy.of(options, groups, rule, sample.features, sample.dtypes, record, shares)


def shares_of(sample: Sample, options: Options) -> list[float]:
    """Returns `Policy.shares`, which only a cross has. A tiny group's weight stays unknown."""
    if len(sample.features) < 2 or options.sums_offsets:
        return []
    totals = np.where(tiny_groups(sample, options), 0.0, sample.totals)
    # Further digits depend on the order of the rows.
    return [float(f"{share:.9g}") for share in (totals / totals.sum()).tolist()]


def inference_of(rule: Rule, sample: Sample, options: Options) -> Inference:
    """Returns the figures of a rule that reads chances, beside one that is fitted on the groups.

    The chances' columns must be the sample's groups.
    """
    public = without_tiny_groups(sample, options)
    with_groups = dataclasses.replace(public, membership=None, ungrouped=None)
    fitter = fitter_for(with_groups, dataclasses.replace(options, groups_at_serving=True))
    h_with_group = None
    with contextlib.suppress(OutOfReachError):
        h_with_group = fitter.solve(options.epsilon).rule.predict_sample(with_groups)
    h = rule.predict_sample(public)
    return Inference.of(public, options.outcome, h, h_with_group, _numbers_of(public, sample))


def _numbers_of(part: Sample, sample: Sample) -> Ints:
    """Returns the number in a sample of each group of a part of it."""
    groups = set(part.groups)
    return np.flatnonzero([group in groups for group in sample.groups])


def gap_under(rule: Rule, sample: Sample, options: Options) -> float:
    """Returns the criterion's gap on a sample, whose groups the rule numbers alike."""
    if rule.outcome.several:
        return _gap_of_shares(shares_under(rule, sample)[0], sample, options)
    return _gap(rule.predict_sample(sample), sample, options)


def _gap(h: Floats, sample: Sample, options: Options) -> float:
    compares = options.fairness.compares
    return max(
        gap_of(compare(part, options.outcome, h[points], compares, options.goal.within))
        for part, points in compared_parts(sample, options)
    )


def _gap_of_shares(shares: Floats, sample: Sample, options: Options) -> float:
    rates = options.outcome.compared(shares)
    strata = sample.strata(options.goal.within)
    members = members_of(strata, strata.max() + 1)
    return max(float(np.ptp(rates[groups], axis=0).max()) for groups in members)


def _warn_of_chance(policy: Policy, points: Sample) -> None:
    if not policy.options.outcome.decides:
        return
    by_group: dict[Group, float] = {}
    for part, shares in _shares_left_to_chance(policy, points):
        # In a handful of rows, a share says nothing.
        is_high = (shares > _MOST_LEFT_TO_CHANCE) & ~(shares * part.rows < 5)
        by_group |= {part.groups[k]: float(shares[k]) for k in np.flatnonzero(is_high).tolist()}
    if not by_group:
        return
    by_group = dict(sorted(by_group.items(), key=lambda item: -item[1]))
    warn(
        "The policy leaves many fit rows to chance: {groups}. A larger {@epsilon}, {other} leave "
        "fewer.",
        groups=listing(list(by_group), lambda group: f"{by_group[group]:.0%} of {shown(group)}"),
        shares=by_group,
        other=Message(
            "a smaller {@gamma}, or scores with fewer ties"
            if policy.options.fairness.one_rate
            else "or a {@criterion} with one rate, would"
        ),
    )


def _shares_left_to_chance(policy: Policy, points: Sample) -> list[tuple[Sample, Floats]]:
    outcome = policy.options.outcome
    if outcome.several:
        return [(points, shares_under(policy.rule_for(points.groups), points)[1])]
    is_drawn = outcome.is_drawn(predictions(policy, points)).astype(np.float64)
    parts = compared_parts(points, policy.options)
    return [(part, part.group_means(is_drawn[places])) for part, places in parts]


def tolerance(sample: Sample, h: Floats, epsilon: float) -> float:
    """Returns how far past ε a gap may be for it to count as met.

    That is 2% of ε, or 1e-4 of the size of the rates if that is more. The range of the scores
    plays no part, as one outlier can make it as wide as it likes.
    """
    return max(0.02 * epsilon, 1e-4 * float(sample.group_means(abs(h)).max()))


def warn_if_coarse(sample: Sample, policy: Policy, remedy: Message) -> None:
    """Warns if a policy that was fitted on buckets may miss ε on the rows behind them."""
    sample = without_tiny_groups(sample, policy.options)
    for each in policy.cuts or [policy]:
        h = predictions(each, sample)
        errors = bucket_errors(each.rule_for(sample.groups), sample)
        for part, points in compared_parts(sample, each.options):
            if _warned_of_buckets(part, h[points], errors[points], each, remedy):
                return


def _warned_of_buckets(
    sample: Sample, h: Floats, errors: Floats, policy: Policy, remedy: Message
) -> bool:
    epsilon = policy.epsilon
    goal = policy.options.goal
    names = policy.options.fairness.compares
    compared = compare(sample, policy.options.outcome, h, names, goal.within, errors)
    rates = max(compared, key=lambda rates: rates.gap_at_most)
    # Nothing holds a gap to exactly 0, so that asks for less.
    allowed = rates.allowance or tolerance(sample, h, epsilon) * (1 if epsilon else 10)
    if is_coarse := rates.gap_at_most > max(epsilon, rates.gap) + allowed:
        worst = int(np.nanargmax(rates.slack))
        warn(
            CoarseBucketsWarning(
                "The sketch's buckets could move the rate of group {group!r} by up to "
                "{error:.2g}, so the gap may reach {gap:.3g} for {@epsilon=}{epsilon:g}. {remedy}",
                group=sample.groups[worst],
                error=rates.slack[worst],
                gap=rates.gap_at_most,
            )
        )
    return is_coarse
