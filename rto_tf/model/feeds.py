"""The data of an appended model's `fit` or `evaluate`, as checked rows that come in batches."""

import dataclasses
import functools
import itertools
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError
from rto_tf.base.types import Ints
from rto_tf.data.columns import is_table
from rto_tf.data.rows import Rows
from rto_tf.data.sample import Sample
from rto_tf.layers.compatibility import is_repeated
from rto_tf.model.rows_seen import RowsSeen, without_weights
from rto_tf.model.scoring import Scoring

# The same rows as each of a model's policies reads them.
Samples = Sequence[Sample]

# Keras's default.
_BATCH_SIZE = 32
# An endless dataset is searched for its groups for one epoch, or this many rows if that is more.
_SEARCHED_ROWS = 2**20


class Selection(NamedTuple):
    """One step's rows: for each policy, a sample and the places of some of its points."""

    samples: Samples
    places: Sequence[Ints | slice]


class Feed(ABC):
    """Yields batches an epoch at a time, as Keras does, and knows the rows that they came from.

    Args:
        steps: The batches in an epoch, if the user has set that.
        length: The batches in one pass over the data, where that is known.

    Attributes:
        steps: The batches in an epoch, where that is known.
    """

    def __init__(self, steps: int | None, length: int | None) -> None:
        self.steps = steps or length
        self._limit = steps
        self._whole: Samples = ()
        self._unweighted: Sequence[Sample | None] = ()
        self._batches: Iterator[Selection] = iter(())

    @property
    def is_whole(self) -> bool:
        """Whether `samples` has all the rows that will come."""
        return bool(self._whole)

    def may_count_twice(self, place: int) -> bool:
        """Says whether a policy's sample may take one person's rows for several people's."""
        return False

    def epoch(self) -> Iterator[Selection]:
        """Yields the next `steps` batches. Data that has run out starts again, if it can."""
        first = next(self._batches, None) if self._limit else None
        if first is None:
            self._batches = self._pass()
            return itertools.islice(self._batches, self._limit)
        return itertools.islice(itertools.chain([first], self._batches), self._limit)

    def preview(self, epochs: int) -> Samples | None:
        """Returns the rows to come, or many of them. None if they can be read only once."""
        return self._whole

    def samples(self) -> Samples:
        """Returns all the rows or, of a stream, all that have come so far."""
        return self._whole

    def unweighted(self) -> Sequence[Sample | None]:
        """Returns `samples` with each row counted once, or None for one that has no weights."""
        return self._unweighted

    @abstractmethod
    def _pass(self) -> Iterator[Selection]:
        """Yields the batches from the start."""


class ArrayFeed(Feed):
    """Rows in memory, which the base model has scored once."""

    def __init__(
        self, rows: Sequence[Rows], batch_size: int, steps: int | None = None, shuffle: bool = False
    ) -> None:
        samples = [each.sample_to_fit() for each in rows]
        # Each sample has left out the rows that lack its groups, so their lengths may differ.
        self._lengths = [len(sample.scores) for sample in samples]
        super().__init__(steps, math.ceil(max(self._lengths) / batch_size))
        self._whole = samples
        self._unweighted = [
            None if each is None else each.sample() for each in map(without_weights, rows)
        ]
        self._batch_size = batch_size
        self._order: Callable[[int], Ints] = np.arange
        if shuffle:
            # `keras.utils.set_random_seed` seeds Python's generator.
            self._order = np.random.default_rng(random.getrandbits(64)).permutation

    def _pass(self) -> Iterator[Selection]:
        orders = [self._order(length) for length in self._lengths]
        for start in range(0, max(self._lengths), self._batch_size):
            places = [order[start : start + self._batch_size] for order in orders]
            yield Selection(self._whole, places)


class BatchFeed(Feed):
    """A dataset, a PyDataset or a generator. Each policy keeps a summary of its rows."""

    def __init__(
        self, scoring: Scoring, data: Any, steps: int | None, is_fit: bool = False
    ) -> None:
        source, y, weights = data
        if y is not None or weights is not None:
            raise InputError(
                "With data that comes in batches, `y` and {@sample_weight} come from the batches: "
                "yield (x, y) or (x, y, sample_weight)."
            )
        length = length_of(source, steps)
        super().__init__(steps, length)
        self._scoring = scoring
        self._source = source
        self._is_fit = is_fit
        self._is_stream = length is None and steps is not None
        self._is_repeated = isinstance(source, tf.data.Dataset) and is_repeated(source)
        self._seen = self._nothing_seen()

    def may_count_twice(self, place: int) -> bool:
        may_repeat = self._is_repeated or (self._is_stream and not self.is_whole)
        return may_repeat and self._seen[place].has_keyless_rows

    def preview(self, epochs: int) -> Samples | None:
        if isinstance(self._source, Iterator):
            return None
        seen = self._nothing_seen()
        steps = self.steps or 0
        rows = 0
        for count, batch in enumerate(self._read(), 1):
            rows += len(_add(seen, batch)[0].scores)
            is_enough = count >= steps * epochs or (count >= steps and rows >= _SEARCHED_ROWS)
            if self._is_stream and is_enough:
                return [each.sample() for each in seen]
        self._seen = seen
        self._whole = self.samples()
        self._unweighted = self.unweighted()
        return self._whole

    def samples(self) -> Samples:
        return self._whole or [each.sample() for each in self._seen]

    def unweighted(self) -> Sequence[Sample | None]:
        return self._unweighted or [each.unweighted() for each in self._seen]

    def _pass(self) -> Iterator[Selection]:
        for batch in self._read():
            # Rows that the preview has counted must not count again.
            samples = (
                [rows.sample() for rows in batch] if self.is_whole else _add(self._seen, batch)
            )
            yield Selection(samples, [slice(None)] * len(samples))

    def _read(self) -> Iterator[list[Rows]]:
        for batch in batches_of(self._source):
            data = keras.utils.unpack_x_y_sample_weight(batch)
            yield self._scoring.rows(data, batch_size=None, is_fit=self._is_fit)

    def _nothing_seen(self) -> list[RowsSeen]:
        may_repeat = self._is_repeated or self._is_stream
        return [RowsSeen(head.state.options, may_repeat) for head in self._scoring.heads]


def _add(seen: Sequence[RowsSeen], batch: Sequence[Rows]) -> Samples:
    return [each.add(rows) for each, rows in zip(seen, batch, strict=True)]


def _taken(batch: Sequence[Rows], places: slice) -> list[Rows]:
    return [rows.take(places) for rows in batch]


# From the arguments of `fit` and `evaluate`.


def feeds_to_fit(
    scoring: Scoring, arguments: Any, withheld: Sequence[Ints]
) -> tuple[Feed, Callable[[], Feed] | None]:
    """Returns the training data in `fit`'s arguments, and what makes each epoch's validation.

    `withheld` has, for each policy, the rows of arrays that it takes without their groups.
    """
    data = (arguments.x, arguments.y, arguments.sample_weight)
    batch_size = arguments.batch_size or _BATCH_SIZE
    test_size = arguments.validation_batch_size or batch_size
    test_steps = arguments.validation_steps

    def given_validation() -> Callable[[], Feed] | None:
        if arguments.validation_data is None:
            return None
        test_data = keras.utils.unpack_x_y_sample_weight(arguments.validation_data)
        return feed_to_test(scoring, test_data, test_size, test_steps)

    if is_batched(arguments.x):
        if _validation_share(arguments):
            raise InputError("`validation_split` needs arrays. Pass `validation_data`.")
        return BatchFeed(scoring, data, arguments.steps_per_epoch, is_fit=True), given_validation()

    # These rows go first, as they set the columns that the validation rows must have.
    rows = scoring.rows(data, batch_size, is_fit=True)
    validation = given_validation()
    cut = rows_to_fit(len(rows[0]), arguments)
    if cut < len(rows[0]):
        end = cut + test_steps * test_size if test_steps else None
        validation = _again(ArrayFeed(_taken(rows, slice(cut, end)), test_size))
    fit_rows = list(map(_without_groups_at, _taken(rows, slice(cut)), withheld))
    return ArrayFeed(fit_rows, batch_size, arguments.steps_per_epoch, arguments.shuffle), validation


def rows_to_fit(length: int, arguments: Any) -> int:
    """Returns how many of the rows in arrays are left for the fit, ahead of `validation_split`."""
    split = _validation_share(arguments)
    cut = int(length * (1 - split))
    if split and not 0 < cut < length:
        raise InputError("`validation_split` must leave rows on both sides; got {split}.")
    return cut


def _validation_share(arguments: Any) -> float:
    return (arguments.validation_split or 0) if arguments.validation_data is None else 0


def _without_groups_at(rows: Rows, places: Ints) -> Rows:
    if not len(places):
        return rows
    groups = rows.groups
    codes = groups.codes.copy()
    codes[places] = len(groups.levels)
    blanked = dataclasses.replace(
        groups, codes=codes, levels=[*groups.levels, None], with_partial=None
    )
    return dataclasses.replace(rows, groups=blanked)


def _again(feed: ArrayFeed) -> Callable[[], Feed]:
    """Arrays with no limit on their steps start each epoch anew, so one feed serves them all."""
    return lambda: feed


def feed_to_test(
    scoring: Scoring, data: Any, batch_size: int | None, steps: int | None
) -> Callable[[], Feed]:
    """Returns what makes a feed of (x, y, sample_weight), each time that they are measured."""
    if is_batched(data[0]):
        return functools.partial(BatchFeed, scoring, data, steps)
    batch_size = batch_size or _BATCH_SIZE
    limit = None if steps is None else steps * batch_size
    return _again(ArrayFeed(scoring.rows(data, batch_size, limit=limit), batch_size))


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


def length_of(source: Any, steps: int | None) -> int | None:
    """Returns the number of batches, where that is known, and refuses an epoch with no end."""
    length = None
    is_endless = False
    if isinstance(source, keras.utils.PyDataset):
        length = source.num_batches
        is_endless = length is None
    elif isinstance(source, tf.data.Dataset):
        cardinality = int(source.cardinality())
        length = cardinality if cardinality >= 0 else None
        is_endless = cardinality == tf.data.INFINITE_CARDINALITY
    if is_endless and steps is None:
        raise InputError(
            "The dataset repeats without end. Pass `steps_per_epoch` to `fit`, `validation_steps` "
            "for its `validation_data`, or `steps` to `evaluate`."
        )
    return length
