"""Runs projected SGD to convergence on rows in memory, and says how near the optimum it came."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import Message
from rto_tf.base.types import Floats, Ints
from rto_tf.data.sample import Sample
from rto_tf.layers import sgd
from rto_tf.policy.fitter import solve, tolerance
from rto_tf.policy.options import Options
from rto_tf.rules.rule import Rule

MAX_EPOCHS = 1000
_FIRST_BATCH = 1024
# Converged: a step on all rows moves no rate by more than this share of the rates' size.
_CONVERGED = 1e-5

# Takes scores, slots, weights and whether to forget earlier batches. Returns how far a rate moved.
Step = Callable[[Any, Any, Any, bool], tf.Tensor]


def band_of(options: Options, sample: Sample | None = None) -> dict[str, Floats]:
    """Returns ν as SGD starts from it, and ρ, the centre of the band, where SGD must be told it.

    Where the labels place the band, only the exact search on a `sample` can give them. Until then
    ν is NaN.
    """
    rho, nu = 0.0, 0.0 if options.outcome.several else options.goal.neutral
    if options.trains_by_sgd and isinstance(options.rho, str) and options.fits_on_labels:
        rho, nu = (0.0, math.nan) if sample is None else _searched(sample, options)
    return {"rho": np.array(rho), "nu": np.array(nu)}


def _searched(sample: Sample, options: Options) -> tuple[float, float]:
    exact = solve(sample, options)
    rates = _rates(exact.rule, sample, options)
    low, high = float(np.nanmin(rates)), float(np.nanmax(rates))
    # A group that has moved lies on an edge of the band: on its floor if it was raised.
    moves = exact.rule.arrays()["thresholds"][:-1] - exact.nu
    if moves.min() < 0:
        return low + options.epsilon / 2, exact.nu
    return high - options.epsilon / 2 if moves.max() > 0 else (low + high) / 2, exact.nu


def descend(
    step: Step,
    sample: Sample,
    slots: Ints,
    options: Options,
    seed: int | None,
    max_epochs: int,
    verbose: bool = False,
) -> bool:
    """Steps on all rows, and says whether that converged. Given a seed, small batches go first."""
    weights = sample.counted(options.fairness.one_rate or "rate")
    columns = sample.scores, slots.astype(np.int32).take(sample.codes), weights
    for rows in () if seed is None else _batches(len(weights), seed):
        step(columns[0].take(rows, 0), columns[1].take(rows), weights.take(rows), True)
    scores, codes, weights = (sgd.padded(tf.constant(column)) for column in columns)
    progress = keras.utils.Progbar(
        None, verbose=int(bool(verbose)), stateful_metrics=["change"], unit_name="epoch"
    )
    small = _CONVERGED * _size_of_rates(sample, options)
    for epoch in range(1, max_epochs + 1):
        change = float(step(scores, codes, weights, True))
        is_last = change <= small or epoch == max_epochs
        progress.update(epoch, [("change", change)], finalize=is_last)
        if change <= small:
            return True
    return False


def shortfall(rule: Rule, sample: Sample, options: Options, converged: bool) -> Message | None:
    """Says what is wrong if a rule misses ε, or was cut short far from the exact solution."""
    h = rule.predict(sample.scores, sample.codes)
    rates, columns = _rates_of(h, sample, options), h.reshape(len(h), -1).T
    allowed = max(tolerance(sample, column, options.epsilon) for column in columns)
    gap = float(np.max(np.nanmax(rates, -1) - np.nanmin(rates, -1)))
    is_within = gap <= options.epsilon + allowed
    if converged and is_within:
        return None
    errors = np.nan_to_num(abs(rates - _rates(solve(sample, options).rule, sample, options))).max(0)
    if is_within and errors.max() <= allowed:
        return None
    return Message(
        "SGD did not converge: the gap is {gap:.3g} for {@epsilon=}{epsilon:g}, and the remaining "
        "error in the rate of group {group!r} is {error:.2g}.",
        epsilon=options.epsilon,
        group=sample.groups[errors.argmax()],
        error=errors.max(),
    )


def _rates(rule: Rule, sample: Sample, options: Options) -> Floats:
    return _rates_of(rule.predict(sample.scores, sample.codes), sample, options)


def _rates_of(h: Floats, sample: Sample, options: Options) -> Floats:
    """Returns each group's rate, in one row or in a row for each class."""
    name = options.fairness.one_rate or "rate"
    return np.array([sample.rate_of(name, column) for column in h.reshape(len(h), -1).T])


def _size_of_rates(sample: Sample, options: Options) -> float:
    """Returns the least of what rates are judged against: their size, their spread, 1,000 ε."""
    outcome, part = options.outcome, sample.scores[:: 1 + len(sample.scores) // 2**16]
    base = outcome.certain(outcome.base(part)) if outcome.several else outcome.base(part)
    base = base.clip(outcome.low, outcome.high)
    spread = max(float(np.ptp(base)), 1e-6 * float(abs(base).max()))
    sizes = (float(abs(base).mean()), spread, 1000 * options.epsilon)
    return min((size for size in sizes if 0 < size < math.inf), default=1.0)


def _batches(rows: int, seed: int) -> Iterator[Ints]:
    """Yields random rows: two batches of each size, growing fourfold up to a tenth of all rows."""
    random, size = np.random.default_rng(seed), _FIRST_BATCH
    while size == _FIRST_BATCH < rows or 10 * size <= rows:
        yield from random.integers(rows, size=(2, size))
        size *= 4
