"""Fits a layer to rows that are held in memory."""

from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from rto_tf.core.data.sample import Sample
from rto_tf.core.fitting import solve
from rto_tf.core.messages import InputError, warn
from rto_tf.core.options import Options, Solver
from rto_tf.core.solvers.exact import base_rate
from rto_tf.core.types import Ints
from rto_tf.core.vetting import vet_for_fit
from rto_tf.layers import sgd
from rto_tf.layers.engine import Engine

MAX_EPOCHS = 1000
_FIRST_BATCH = 1024
# Converged: a step on all rows moves no rate by more than this share of the rates' scale.
_TOLERANCE = 1e-5


def fit_engine(
    engine: Engine,
    sample: Sample,
    solver: Solver,
    seed: int,
    max_epochs: int = MAX_EPOCHS,
    verbose: bool = False,
) -> None:
    """Fits from zero. Rows that are refused leave the layer as it was."""
    options = engine.options
    vet_for_fit(sample, options)
    is_solved = solver == "exact" or options.rho == "labels"
    exact = solve(sample, options) if is_solved else None
    slots = take_groups(engine, sample)
    engine.multipliers.reset(exact.nu if exact else 0.0)
    if exact and solver == "exact":
        engine.multipliers.assign(slots, np.array(exact.rule.parameters()["thresholds"]))
    elif not _descend(engine, sample, slots, seed, max_epochs, verbose):
        warn_if_short(engine, sample, 1e-4, 'Raise `max_epochs`, or pass solver="exact".')


def take_groups(engine: Engine, sample: Sample) -> Ints:
    """Gives a layer the groups of vetted rows, and returns each group's index in the layer."""
    if engine.options.rho == "preserve":
        base_rate(sample, engine.options.scale)
    if not engine.vocabulary:
        engine.set_vocabulary(sample.groups, sample.dtypes)
    index = {group: k for k, group in enumerate(engine.vocabulary)}
    if strangers := [group for group in sample.groups if group not in index]:
        raise InputError(
            "{@groups} holds {strangers!l}, which the layer's {@vocabulary} ({vocabulary!l}) "
            "lacks. Make a new layer, with every group in {@vocabulary} or without it.",
            strangers=strangers,
            vocabulary=engine.vocabulary,
        )
    if absent := sorted(index.keys() - set(sample.groups), key=index.__getitem__):
        warn(
            "The rows hold none of {absent!l} in {@vocabulary}, so those are not fitted.",
            absent=absent,
        )
    engine.features, engine.dtypes = sample.features, sample.dtypes
    return np.array([index[group] for group in sample.groups])


def warn_if_short(engine: Engine, sample: Sample, tolerance: float, remedy: str) -> None:
    """Warns if a group's rate under the layer's thresholds is far from the exact solver's."""
    options = engine.options
    fitted = engine.multipliers.thresholds()
    ours = options.ramp.at(np.array([fitted.get(group, 0.0) for group in sample.groups]))
    found, best = (
        sample.group_means(rule.predict(sample.scores, sample.codes))
        for rule in (ours, solve(sample, options).rule)
    )
    worst = int(np.argmax(abs(found - best)))
    error = abs(found[worst] - best[worst])
    if not error <= tolerance * _scale(sample, options):
        warn(
            "SGD did not converge: the remaining error in the rate of group {groups!r} is "
            "{error:.2g}. {remedy}",
            groups=sample.groups[worst],
            error=error,
            remedy=remedy,
        )


def _descend(
    engine: Engine, sample: Sample, slots: Ints, seed: int, max_epochs: int, verbose: bool
) -> bool:
    """Steps on ever larger batches, then on all rows, and says whether that converged."""
    weights = np.ones(len(sample.codes)) if sample.weights is None else sample.weights
    columns = sample.scores, slots.astype(np.int32).take(sample.codes), weights
    for rows in _batches(len(weights), seed):
        engine.step(*(column.take(rows) for column in columns), True)
    everything = [sgd.padded(tf.constant(column)) for column in columns]
    progress = keras.utils.Progbar(
        None, verbose=int(bool(verbose)), stateful_metrics=["change"], unit_name="epoch"
    )
    tolerance = _TOLERANCE * _scale(sample, engine.options)
    for epoch in range(1, max_epochs + 1):
        change = float(engine.step(*everything, True))
        is_last = change <= tolerance or epoch == max_epochs
        progress.update(epoch, [("change", change)], finalize=is_last)
        if change <= tolerance:
            return True
    return False


def _scale(sample: Sample, options: Options) -> float:
    """Returns the scale of the rates: 1, or for regression the range of the scores."""
    if options.scale.decides:
        return 1.0
    return max(float(np.ptp(sample.scores)), 1e-6 * float(abs(sample.scores).max())) or 1.0


def _batches(rows: int, seed: int) -> Iterator[Ints]:
    """Yields random rows: two batches of each size, growing fourfold up to a tenth of all rows."""
    random, size = np.random.default_rng(seed), _FIRST_BATCH
    while size == _FIRST_BATCH < rows or 10 * size <= rows:
        yield from random.integers(rows, size=(2, size))
        size *= 4
