"""The pass that an appended model's `fit` makes over its data before it trains."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.core.data.groups import is_table
from rto_tf.core.data.sample import Sample
from rto_tf.core.fitting import solve
from rto_tf.core.messages import InputError
from rto_tf.core.vetting import vet_for_fit
from rto_tf.layers.columns import is_tensor
from rto_tf.layers.engine import Engine
from rto_tf.layers.routing import Routing
from rto_tf.layers.rows import Rows, gather, sample_of
from rto_tf.layers.training import take_groups

_ROWS = 1024


def is_arrays(x: Any) -> bool:
    """Says whether the data is held in memory, rather than yielded in batches."""
    return is_table(x) or is_tensor(x) or isinstance(x, list | tuple | np.ndarray)


def survey(
    arguments: Mapping[str, Any], engine: Engine, routing: Routing, score: Callable[[Any], Any]
) -> Sample | None:
    """Vets the fit rows, and gives the layer what one batch cannot tell it: its groups, and ν.

    `arguments` are those of `Model.fit`, and `score` maps a batch to its scores and groups.
    Returns None, and reads nothing, for a generator.
    """
    x, options = arguments["x"], engine.options
    batches: Iterator[tuple[Any, ...]] | None
    if is_arrays(x):
        split = arguments.get("validation_split") if arguments.get("validation_data") is None else 0
        labels = arguments.get("y") if options.rho == "labels" else None
        batches = _array_batches(x, labels, arguments.get("sample_weight"), 1 - (split or 0))
    elif (batches := _dataset_batches(x, arguments.get("steps_per_epoch"))) is None:
        return None
    run = tf.function(score, reduce_retracing=True, autograph=False)

    def rows_of(x: Any, y: Any, weights: Any) -> Rows:
        scores, groups = run(routing.arrays(x))
        return Rows(scores, groups, weights, y if options.rho == "labels" else None)

    sample = sample_of(gather(itertools.starmap(rows_of, batches)), engine)
    vet_for_fit(sample, options)
    take_groups(engine, sample)
    if options.rho == "labels":
        engine.multipliers.nu.assign(solve(sample, options).nu)
    return sample


def _array_batches(
    x: dict[str, Any], y: Any, weights: Any, share: float
) -> Iterator[tuple[Any, ...]]:
    """Yields (x, y, weights) for the first `share` of the rows."""
    y, weights = (None if column is None else np.asarray(column) for column in (y, weights))
    given = {**x, "y": y, "sample_weight": weights}
    lengths = {name: len(column) for name, column in given.items() if column is not None}
    if len(set(lengths.values())) > 1:
        raise InputError(
            "The inputs differ in length: {items!L}. Pass one value a row in each.",
            items=lengths.items(),
        )
    rows = int(max(lengths.values()) * share)
    for start in range(0, rows, _ROWS):
        part = slice(start, min(start + _ROWS, rows))
        rest = (None if column is None else column[part] for column in (y, weights))
        yield {name: column[part] for name, column in x.items()}, *rest


def _dataset_batches(x: Any, steps: int | None) -> Iterator[tuple[Any, ...]] | None:
    """Yields a dataset's (x, y, weights). Returns None for data that can be read only once."""
    if isinstance(x, tf.data.Dataset):
        is_endless, batches = x.cardinality() < 0 and steps is not None, iter(x)
        if x.cardinality() == tf.data.INFINITE_CARDINALITY and steps is None:
            raise InputError("The dataset repeats without end. Pass `steps_per_epoch`.")
    elif isinstance(x, keras.utils.PyDataset):
        is_endless = x.num_batches is None
        batches = (x[i] for i in (itertools.count() if is_endless else range(x.num_batches)))
    else:
        return None
    limited = itertools.islice(batches, steps if is_endless else None)
    return map(keras.utils.unpack_x_y_sample_weight, limited)
