"""The data of an appended model's `fit` or `evaluate`, as checked rows that come in batches."""

import itertools
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError
from rto_tf.base.types import Ints
from rto_tf.buckets.reservoir import Reservoir
from rto_tf.buckets.summary import Summary
from rto_tf.data.columns import is_table
from rto_tf.data.outcomes import Outcome
from rto_tf.data.sample import Sample

# The same rows as each of a model's policies reads them.
Samples = Sequence[Sample]
# A batch: some of the points of each sample.
Points = tuple[Samples, Sequence[Ints | slice]]
# Scores and checks a batch of (x, y, sample_weight).
Read = Callable[[Any, Any, Any], Samples]

# An endless dataset is searched for its groups for one epoch, or this many rows if that is more.
_SEARCHED_ROWS = 2**20


class Feed(ABC):
    """Yields batches an epoch at a time, as Keras does, and knows the rows that they came from.

    Attributes:
        steps: The batches in an epoch, where that is known.
    """

    def __init__(self, steps: int | None, length: int | None, whole: Samples = ()) -> None:
        self.steps, self._limit, self._whole = steps or length, steps, whole
        self._batches: Iterator[Points] = iter(())

    @property
    def is_whole(self) -> bool:
        """Whether `rows` has all that will come."""
        return bool(self._whole)

    @property
    def may_repeat(self) -> bool:
        """Whether `rows` may hold a row more than once."""
        return False

    def epoch(self) -> Iterator[Points]:
        """Yields the next `steps` batches. Data that has run out starts again, if it can."""
        first = next(self._batches, None) if self._limit else None
        if first is None:
            self._batches = self._pass()
        batches = itertools.chain([] if first is None else [first], self._batches)
        return itertools.islice(batches, self._limit)

    def preview(self, epochs: int) -> Samples | None:
        """Returns the rows to come, or many of them. None if they can be read only once."""
        return self._whole

    def rows(self) -> Samples:
        """Returns all the rows or, of a stream, all that have come so far."""
        return self._whole

    @abstractmethod
    def _pass(self) -> Iterator[Points]:
        """Yields the batches from the start."""


class ArrayFeed(Feed):
    """Rows in memory, which the base model has scored once."""

    def __init__(self, samples: Samples, batch_size: int, steps: int | None, shuffle: bool) -> None:
        # Each sample has left out the rows that lack its own groups.
        self._counts, self._size = [len(sample.scores) for sample in samples], batch_size
        super().__init__(steps, math.ceil(max(self._counts) / batch_size), samples)
        # `keras.utils.set_random_seed` seeds Python's generator.
        self._order = (
            np.random.default_rng(random.getrandbits(64)).permutation if shuffle else np.arange
        )

    def _pass(self) -> Iterator[Points]:
        orders = list(map(self._order, self._counts))
        for start in range(0, max(self._counts), self._size):
            yield self._whole, [order[start : start + self._size] for order in orders]


class BatchFeed(Feed):
    """A dataset, a PyDataset or a generator. Its rows are kept in summaries of bounded size."""

    def __init__(
        self, source: Any, read: Read, outcomes: Sequence[Outcome], steps: int | None
    ) -> None:
        length = _length_of(source, steps)
        super().__init__(steps, length)
        self._source, self._read, self._outcomes = source, read, outcomes
        self._is_stream = length is None and steps is not None
        self._summaries = list(map(_summary_for, outcomes))

    @property
    def may_repeat(self) -> bool:
        return self._is_stream and not self._whole

    def preview(self, epochs: int) -> Samples | None:
        if isinstance(self._source, Iterator):
            return None
        summaries, rows, steps = list(map(_summary_for, self._outcomes)), 0, self.steps or 0
        for count, samples in enumerate(self._samples(summaries), 1):
            rows += len(samples[0].scores)
            is_enough = count >= steps * epochs or (count >= steps and rows >= _SEARCHED_ROWS)
            if self._is_stream and is_enough:
                return [summary.as_sample() for summary in summaries]
        self._whole = [summary.as_sample() for summary in summaries]
        return self._whole

    def rows(self) -> Samples:
        return self._whole or [summary.as_sample() for summary in self._summaries]

    def _pass(self) -> Iterator[Points]:
        for samples in self._samples([] if self._whole else self._summaries):
            yield samples, [slice(None)] * len(samples)

    def _samples(self, summaries: Sequence[Summary | Reservoir]) -> Iterator[Samples]:
        for batch in batches_of(self._source):
            samples = self._read(*keras.utils.unpack_x_y_sample_weight(batch))
            for summary, sample in zip(summaries, samples, strict=False):
                summary.add(sample)
            yield samples


def _summary_for(outcome: Outcome) -> Summary | Reservoir:
    return Reservoir() if outcome.scale.needs_all_rows else Summary(outcome)


def is_batched(x: Any) -> bool:
    """Says whether data is yielded in batches, and not held in arrays."""
    if isinstance(x, tf.data.Dataset | keras.utils.PyDataset):
        return True
    is_arrays = is_table(x) or hasattr(x, "shape") or isinstance(x, list | tuple)
    return hasattr(x, "__iter__") and not is_arrays


def batches_of(source: Any) -> Iterator[Any]:
    """Yields one pass over data that comes in batches."""
    if not isinstance(source, keras.utils.PyDataset):
        # Not `yield from`, which would close the user's generator when this one is dropped.
        yield from itertools.chain(source)
        return
    source.on_epoch_begin()
    count = source.num_batches
    yield from map(source.__getitem__, itertools.count() if count is None else range(count))
    source.on_epoch_end()


def _length_of(source: Any, steps: int | None) -> int | None:
    length, is_endless = None, False
    if isinstance(source, keras.utils.PyDataset):
        length, is_endless = source.num_batches, source.num_batches is None
    elif isinstance(source, tf.data.Dataset):
        size = int(source.cardinality())
        length, is_endless = size if size >= 0 else None, size == tf.data.INFINITE_CARDINALITY
    if is_endless and steps is None:
        raise InputError(
            "The dataset repeats without end. Pass `steps_per_epoch` to `fit`, `validation_steps` "
            "for its `validation_data`, or `steps` to `evaluate`."
        )
    return length
