"""The decisions in a server's log, beside those that a policy gives for the same rows."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np

from rto_tf.base.messages import InputError, offenders
from rto_tf.base.types import ArrayLike, Bools, Floats, Group, Ints
from rto_tf.data.inputs import check_length, read_numbers
from rto_tf.data.rows import Rows
from rto_tf.policy.policy import Policy, predictions
from rto_tf.rules.draws import draws
from rto_tf.stats.sums import Predictions, Sums, added

# The decision for a row that the server could not score.
UNSCORED = -1
# A server works in float32, so its scores and chances may be this far from ours.
_SCORE_SLACK = 1e-6
_CHANCE_SLACK = 1e-4
# The chance that fair draws are taken for uneven ones, in any group.
_FALSE_ALARM = 0.001


def read_logged(decisions: ArrayLike, policy: Policy) -> Ints:
    """Returns each row's decision as a server numbers it, or `UNSCORED`."""
    policy.options.require_decisions()
    values = read_numbers("decisions", decisions)
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise InputError(
            "{@decisions} must have shape (n,); got {shape}. Pass one decision per row.",
            shape=values.shape,
        )
    values = values.reshape(-1)
    highest = (policy.options.outcome.count or 2) - 1
    if (bad := ~np.isin(values, np.arange(UNSCORED, highest + 1))).any():
        raise InputError(
            "{@decisions} must be whole numbers from 0 to {highest}, but {offenders}. Pass them as "
            "the server gave them, with -1 for a row that it could not score.",
            offenders=offenders(values, bad),
        )
    return values.astype(np.int64)


def with_unscored_filled(scores: ArrayLike, decisions: Ints) -> ArrayLike:
    """Gives the unscored rows another row's score, so that theirs need not be valid."""
    is_unscored = decisions == UNSCORED
    if not is_unscored.any():
        return scores
    values = read_numbers("scores", scores).copy()
    check_length("decisions", len(decisions), len(values))
    if is_unscored.all():
        raise InputError("{@decisions} is -1 in every row. Pass rows that the server could score.")
    values[is_unscored] = values[is_unscored.argmin()]
    return values


@dataclasses.dataclass(frozen=True, eq=False)
class LoggedSums:
    """What an audit needs of some logged decisions. It adds up over batches.

    Attributes:
        tallies: The sums of the decisions: under None by the policy's groups, and by attribute.
        unscored: Each group's rows that the server could not score. None stands for no group.
        differing: The rows whose decision the policy cannot have given.
        drawn: For each group's rows that were drawn with no key, Σ (decision - chance) and its
            variance, with a column for each rate that the policy limits.
    """

    tallies: Mapping[str | None, Sums] = dataclasses.field(default_factory=dict)
    unscored: collections.Counter[Group | None] = dataclasses.field(
        default_factory=collections.Counter
    )
    differing: int = 0
    drawn: Mapping[Group | None, Floats] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, policy: Policy, rows: Rows, decisions: Ints) -> "LoggedSums":
        """Sums one batch, its unscored rows included."""
        check_length("decisions", len(decisions), len(rows))
        is_scored = decisions != UNSCORED
        levels = rows.groups.levels
        unscored = collections.Counter(levels[k] for k in rows.groups.codes[~is_scored].tolist())
        if not is_scored.any():
            return cls(unscored=unscored)
        rows = rows.take(is_scored)
        decisions = decisions[is_scored]
        h = predictions(policy, rows)
        u = draws(len(rows), rows.keys, policy.decision_seed, fresh=False, no_key=policy.no_key)
        differs = ~_is_possible(policy, h, u, decisions)
        for direction in (-1, 1):
            places = np.flatnonzero(differs)
            suspects = rows.take(places)
            nudge = direction * _SCORE_SLACK * np.maximum(abs(suspects.scores), 1)
            nudged = predictions(
                policy, dataclasses.replace(suspects, scores=suspects.scores + nudge)
            )
            differs[places] = ~_is_possible(policy, nudged, u[places], decisions[places])
        is_free = policy.options.outcome.is_drawn(h) & np.isnan(u)
        groupings: dict[str | None, Rows] = {None: rows}
        groupings |= {name: rows.by(name) for name in rows.attributes}
        return cls(
            {name: _sums_of(policy, each, decisions) for name, each in groupings.items()},
            unscored,
            int(differs.sum()),
            _sum_draws(policy, rows.take(is_free), h[is_free], decisions[is_free]),
        )

    def __add__(self, other: "LoggedSums") -> "LoggedSums":
        drawn = dict(self.drawn)
        for group, sums in other.drawn.items():
            drawn[group] = drawn.get(group, 0) + sums
        return LoggedSums(
            added(self.tallies, other.tallies),
            self.unscored + other.unscored,
            self.differing + other.differing,
            drawn,
        )

    def uneven_groups(self) -> Iterator[Group | None]:
        """Yields the groups whose draws stray further than Bernstein's inequality allows."""
        tests = sum(sums.shape[1] for sums in self.drawn.values())
        for group, (excess, variance) in self.drawn.items():
            budget = math.log(2 * tests / _FALSE_ALARM)
            if (abs(excess) > budget / 3 + np.sqrt(budget**2 / 9 + 2 * budget * variance)).any():
                yield group


def _is_possible(policy: Policy, h: Floats, u: Floats, decisions: Ints) -> Bools:
    """Says for each row whether its draw gives this decision; with no draw, whether any does."""
    outcome = policy.options.outcome
    if outcome.several:
        chances = h[np.arange(len(h)), decisions]
    else:
        chances = np.where(decisions == 1, h, 1 - h)
    below, above = (outcome.pick(h, u + step) for step in (-_CHANCE_SLACK, _CHANCE_SLACK))
    is_picked = (np.minimum(below, above) <= decisions) & (decisions <= np.maximum(below, above))
    return (chances > 0) & (np.isnan(u) | is_picked)


def _sums_of(policy: Policy, rows: Rows, decisions: Ints) -> Sums:
    outcome = policy.options.outcome
    sample = rows.sample(with_ungrouped=True)
    values = decisions.astype(np.float64)
    ungrouped = None
    if sample.ungrouped:
        ungrouped = Predictions(sample.ungrouped, outcome, values[rows.ungrouped])
    logged = Predictions(sample, outcome, values[rows.in_sample], ungrouped=ungrouped)
    return Sums.of(logged, is_batch=True)


def _sum_draws(
    policy: Policy, rows: Rows, h: Floats, decisions: Ints
) -> dict[Group | None, Floats]:
    outcome = policy.options.outcome
    chances = outcome.compared(h).clip(0, 1)
    excess = outcome.compared(outcome.certain(decisions)) - chances
    sums = np.zeros((len(rows.groups.levels), 2, chances.shape[1]))
    np.add.at(sums, rows.groups.codes, np.stack([excess, chances * (1 - chances)], axis=1))
    drawn: dict[Group | None, Floats] = {}
    for level in np.unique(rows.groups.codes).tolist():
        group = rows.groups.levels[level]
        drawn[group] = drawn.get(group, 0) + sums[level]
    return drawn
