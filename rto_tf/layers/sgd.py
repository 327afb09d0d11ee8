"""One step of projected SGD on the multipliers λ and μ, as pure functions compiled with XLA.

For a batch in which group k has the rate h, and with t = λ - μ, the step of Alabdulmohsin and
Lucic (NeurIPS 2021) is

    λ ← max(0, t - α(ε/2 + ρ - h))        μ ← max(0, -t - α(ε/2 - ρ + h))

Writing t for λ and -t for μ cancels their common part, which moves no threshold. The step is
taken on t - ν, where ν is the threshold of the groups that need not move.

α is each group's own. It is the batch's share of the group's recent weight, over the slope of the
group's rate along its last move. The share falls as 1/n, which averages out the noise of small
batches. The slope makes steps long in a gap between scores and short on a ramp full of ties.

For an error rate, only the rows of one label count, and ρ and ν come from the exact search, as
does ν under `"labels"`. Otherwise they are not stepped but solved for, so that the groups' next
thresholds balance. That is the projection onto Σ π_k (t_k - ν) = 0, and unlike a second gradient
step it cannot oscillate.

Classes have a λ and a μ for each group and class, and a ρ for each class. A group's classes share
one α, since moving one threshold moves the rates of the others too.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from rto_tf.base.types import Floats
from rto_tf.graph.rules import base_of, clip, constant, f_of, project, x_of
from rto_tf.policy.options import Options
from rto_tf.rules.rule import Rule
from rto_tf.rules.simplex import Simplex

# The share of a group's past weight that counts as recent.
_RECENT = 0.25
# The most that a step may grow over the last one. Under 2, a search across a narrow ramp narrows.
_GROWTH = 1.5
_LEAST_SLOPE = 1e-4
_HALVINGS = 48
_LENGTHS = [2**power for power in range(6, 31)]


class State(NamedTuple):
    """What the step keeps for each group besides λ and μ. All are 0 before the first step."""

    seen: tf.Tensor  # Σ weight
    base: tf.Tensor  # Σ weight · the base model's decision
    rate: tf.Tensor  # its estimated rate at its threshold
    slope: tf.Tensor  # how fast that rate falls as the threshold rises
    move: tf.Tensor  # its last change of threshold


class Sums(NamedTuple):
    """One batch's weighted sums for each group."""

    weight: tf.Tensor
    base: tf.Tensor
    h: tf.Tensor
    h_before_move: tf.Tensor


def counted(options: Options, weights: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns the weight with which each row counts toward the criterion's one rate."""
    for label in options.fairness.error_rates.values():
        return weights * (labels if label else 1 - labels)
    return weights


def rule_at(options: Options, thresholds: Floats) -> Rule:
    """Returns the rule that a step assumes. The last axis of `thresholds` runs over the groups."""
    kind = options.blank_rule
    return kind.at(thresholds.T) if isinstance(kind, Simplex) else options.goal.ramp.at(thresholds)


def step(
    options: Options,
    thresholds: tf.Tensor,
    stacked: tf.Tensor,
    rho: tf.Tensor,
    nu: tf.Tensor,
    batch: tuple[tf.Tensor, tf.Tensor, tf.Tensor],
    forget: tf.Tensor,
) -> tuple[tf.Tensor, ...]:
    """Returns the new thresholds, state and ν, who had rows, and how far a rate moved.

    `stacked` is a `State`. `batch` holds scores, groups' numbers and weights.
    """
    outcome, (scores, codes, weights) = options.outcome, map(padded, batch)
    state, kept = State(*tf.unstack(stacked)), 1 - tf.cast(forget, tf.float64)
    state = state._replace(seen=state.seen * kept, base=state.base * kept)
    if outcome.scale.has_columns:
        width = options.goal.ramp.gamma / outcome.count
        p = x_of(tf.ensure_shape(scores, [None, outcome.count]), outcome)
        sums = class_sums(p, codes, weights, thresholds, state.move, constant(width))
    else:
        ramp = options.goal.ramp
        width, shape = ramp.gamma, constant([ramp.gamma, outcome.low, outcome.high])
        f, base = f_of(scores, ramp), base_of(scores, ramp.outcome)
        sums = batch_sums(f, base, codes, weights, thresholds, state.move, shape)

    learns = isinstance(options.rho, str) and not options.fairness.error_rates
    learn = {"learn_rho": learns, "learn_nu": learns and options.rho == "preserve"}
    rho = rho if isinstance(options.rho, str) else constant(options.rho)
    new, state, nu = update(thresholds, state, sums, constant(options.epsilon), rho, nu, **learn)
    # A slope measured in a gap says nothing of the ramp that may lie just ahead.
    slopes = tf.maximum(state.slope, max(1.0, 0.01 / width))
    change = tf.reduce_max(tf.abs(new - thresholds) * slopes)
    return new, tf.stack(state), nu, sums.weight > 0, change


def padded(column: tf.Tensor) -> tf.Tensor:
    """Pads with zeros to a power of two: XLA compiles once for each length that it meets."""
    rows = tf.shape(column)[0]
    length = tf.gather(_LENGTHS, tf.searchsorted(_LENGTHS, [rows])[0])
    return tf.pad(column, [[0, length - rows], [0, 0]][: column.shape.rank])


@tf.function(jit_compile=True, autograph=False)
def batch_sums(
    f: tf.Tensor,
    base: tf.Tensor,
    codes: tf.Tensor,
    weights: tf.Tensor,
    thresholds: tf.Tensor,
    moves: tf.Tensor,
    shape: tf.Tensor,
) -> Sums:
    """Sums a batch by group. `shape` is (γ, low, high)."""
    now, before = tf.gather(thresholds, codes), tf.gather(thresholds - moves, codes)
    gamma, low, high = tf.unstack(shape)
    columns = [tf.ones_like(f), base, *(clip((f - t) / gamma, low, high) for t in (now, before))]
    count = thresholds.shape[0]
    return Sums(*(tf.math.unsorted_segment_sum(weights * c, codes, count) for c in columns))


@tf.function(jit_compile=True, autograph=False)
def class_sums(
    p: tf.Tensor,
    codes: tf.Tensor,
    weights: tf.Tensor,
    thresholds: tf.Tensor,
    moves: tf.Tensor,
    width: tf.Tensor,
) -> Sums:
    """`batch_sums` with a row for each class. `width` is γ/C. No step needs the base model's."""
    own = (tf.gather(tf.transpose(t), codes) for t in (thresholds, thresholds - moves))
    columns = [tf.ones_like(p), tf.zeros_like(p), *(project((p - t) / width) for t in own)]
    count = thresholds.shape[1]
    sums = (tf.math.unsorted_segment_sum(weights[:, None] * c, codes, count) for c in columns)
    return Sums(*map(tf.transpose, sums))


@tf.function(jit_compile=True, autograph=False)
def update(
    thresholds: tf.Tensor,
    state: State,
    sums: Sums,
    epsilon: tf.Tensor,
    rho: tf.Tensor,
    nu: tf.Tensor,
    learn_rho: bool,
    learn_nu: bool,
) -> tuple[tf.Tensor, State, tf.Tensor]:
    """Returns the new thresholds, state and ν. A group with no rows here stays put."""
    present = sums.weight > 0
    seen, base = state.seen + sums.weight, state.base + sums.base
    share = tf.math.divide_no_nan(sums.weight, tf.maximum(sums.weight, _RECENT * seen))
    batch_rate = tf.math.divide_no_nan(sums.h, sums.weight)
    rate = state.rate + share * (batch_rate - state.rate)

    slope = tf.where(state.slope > 0, state.slope, tf.ones_like(rate))
    # Both ends of the secant come from this batch, so its noise cannot turn the slope's sign.
    fall = tf.math.divide_no_nan(sums.h_before_move - sums.h, sums.weight)
    secant = tf.math.divide_no_nan(_over_classes(fall * fall), _over_classes(fall * state.move))
    measured = tf.maximum(
        slope + share * (secant - slope), tf.maximum(slope / _GROWTH, _LEAST_SLOPE)
    )
    size = _over_classes(tf.abs(thresholds) + tf.abs(rate))
    has_moved = _over_classes(tf.abs(state.move)) > 1e-11 * size
    slope = tf.where(has_moved, measured, slope)

    def stepped(h: tf.Tensor, alpha: tf.Tensor, rho: tf.Tensor, nu: tf.Tensor) -> tf.Tensor:
        lam = tf.nn.relu((thresholds - nu) - alpha * (epsilon / 2 + rho - h))
        mu = tf.nn.relu((nu - thresholds) - alpha * (epsilon / 2 - rho + h))
        return nu + lam - mu

    def overall(values: tf.Tensor) -> tf.Tensor:
        return tf.math.divide_no_nan(_over_groups(seen * values), _over_groups(seen))

    def balancing_rho(nu: tf.Tensor) -> tf.Tensor:
        return _root(
            lambda rho: overall(stepped(rate, 1 / slope, rho, nu) - nu),
            rate + slope * (thresholds - nu),
        )

    def next_overall_rate(nu: tf.Tensor) -> tf.Tensor:
        return overall(
            rate - slope * (stepped(rate, 1 / slope, balancing_rho(nu), nu) - thresholds)
        )

    if learn_nu:
        budget = tf.math.divide_no_nan(tf.reduce_sum(base), tf.reduce_sum(seen))
        nu = _root(lambda nu: next_overall_rate(nu) - budget, thresholds + (rate - budget) / slope)
    if learn_rho:
        rho = balancing_rho(nu)
    new = tf.where(present, stepped(batch_rate, share / slope, rho, nu), thresholds)
    move = new - thresholds
    state = State(seen, base, rate - slope * move, slope, tf.where(present, move, state.move))
    return new, state, nu


def _over_classes(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values, 0) if values.shape.rank == 2 else values


def _over_groups(values: tf.Tensor, reduce: Callable[..., tf.Tensor] = tf.reduce_sum) -> tf.Tensor:
    return reduce(values, -1, keepdims=values.shape.rank == 2)


def _root(function: Callable[[tf.Tensor], tf.Tensor], among: tf.Tensor) -> tf.Tensor:
    """Bisects for the root of a falling function, between the least and the greatest of `among`."""

    def halve(index: tf.Tensor, left: tf.Tensor, right: tf.Tensor) -> tuple[tf.Tensor, ...]:
        middle = (left + right) / 2
        is_above = function(middle) > 0
        return index + 1, tf.where(is_above, middle, left), tf.where(is_above, right, middle)

    start = (tf.constant(0), _over_groups(among, tf.reduce_min), _over_groups(among, tf.reduce_max))
    _, left, right = tf.while_loop(lambda index, *_: index < _HALVINGS, halve, start)
    return (left + right) / 2
