"""From the data that a user gives an appended model to scores, groups, labels and weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError
from rto_tf.data.columns import as_column
from rto_tf.data.regrouping import Bands
from rto_tf.layers.batches import Batch
from rto_tf.model.feeds import ArrayFeed, BatchFeed, Feed, Samples, is_batched
from rto_tf.model.head import Head, named_outputs
from rto_tf.model.routing import Routing

# Keras's default.
_BATCH_SIZE = 32


class Scoring:
    """Finds the rows of each head. `model` is the base model, with no policy on it."""

    def __init__(self, model: keras.Model, routing: Routing, heads: Sequence[Head]):
        self.model, self.routing, self.heads = model, routing, heads
        self._scorer = _Scorer(self._scores, len(heads))

    @property
    def bands(self) -> dict[str, Bands]:
        """The bands of each input that has any."""
        return {name: bands for head in self.heads for name, bands in head.bands.items()}

    def arrays(self, inputs: Any) -> dict[str, Any]:
        """Returns the inputs by name, in a form that Keras takes."""
        return self.routing.arrays(self.routing.named(inputs), self.bands)

    def outputs(self, named: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        """Runs the base model, and returns its outputs by name."""
        return named_outputs(self.model, self.model(self.routing.for_base(named), training=False))

    def in_graph(self, data: Any) -> list[Batch]:
        """Scores one batch of tensors."""
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        named = self.arrays(x)
        self.routing.note(named)
        return [
            Batch(scores, head.groups_in(named), *head.weights_and_labels(weights, y, self.model))
            for head, scores in zip(self.heads, self._scores(named), strict=True)
        ]

    def for_fit(self, given: Any) -> tuple[Feed, Callable[[], Feed] | None]:
        """Returns the training data of `fit`, and what makes each epoch's validation data."""
        size, steps = given.batch_size or _BATCH_SIZE, given.steps_per_epoch
        test = (given.validation_batch_size or size, given.validation_steps)
        validation, data = None, (given.x, given.y, given.sample_weight)
        if given.validation_data is not None:
            unpacked = keras.utils.unpack_x_y_sample_weight(given.validation_data)
            validation = self.for_test(unpacked, *test)
        split = 0 if validation else given.validation_split
        if is_batched(given.x):
            if split:
                raise InputError("`validation_split` needs arrays. Pass `validation_data`.")
            return self._batch_feed(data, steps, is_fit=True), validation
        batches = self._scored(data, size, is_fit=True)
        if split:
            rows = len(batches[0].scores)
            if not 0 < (cut := int(rows * (1 - split))) < rows:
                raise InputError("`validation_split` must leave rows on both sides; got {split}.")
            validation = self._rows_to_test([b.part(slice(cut, None)) for b in batches], *test)
            batches = [batch.part(slice(cut)) for batch in batches]
        return ArrayFeed(self._checked(batches), size, steps, given.shuffle), validation

    def for_test(self, data: Any, size: int | None, steps: int | None) -> Callable[[], Feed]:
        """Returns what makes a feed of (x, y, sample_weight), each time that they are measured."""
        if is_batched(data[0]):
            return lambda: self._batch_feed(data, steps)
        size = size or _BATCH_SIZE
        return self._rows_to_test(self._scored(data, size), size, steps)

    def _rows_to_test(self, batches: Any, size: int, steps: int | None) -> Callable[[], Feed]:
        samples = self._checked([batch.part(slice(steps and steps * size)) for batch in batches])
        return lambda: ArrayFeed(samples, size, None, shuffle=False)

    def _batch_feed(self, data: Any, steps: int | None, is_fit: bool = False) -> Feed:
        if any(part is not None for part in data[1:]):
            raise InputError(
                "With data that comes in batches, `y` and {@sample_weight} come from the batches: "
                "yield (x, y) or (x, y, sample_weight)."
            )

        def read(*batch: Any) -> Samples:
            return self._checked(self._scored(batch, None, is_fit))

        return BatchFeed(data[0], read, [head.layer.options.outcome for head in self.heads], steps)

    def _checked(self, batches: Sequence[Batch]) -> Samples:
        pairs = zip(batches, (head.layer for head in self.heads), strict=True)
        return [batch.checked(layer.options, layer.slots) for batch, layer in pairs]

    def _scored(self, data: Any, batch_size: int | None, is_fit: bool = False) -> list[Batch]:
        x, y, weights = data
        named = self.routing.named(x, is_fit)
        targets = [head.weights_and_labels(weights, y, self.model) for head in self.heads]
        for own_weights, labels in targets:
            _check_lengths({**named, "y": labels, "sample_weight": own_weights})
        self.routing.note(arrays := self.routing.arrays(named, self.bands))
        base = {name: values for name, values in arrays.items() if name in self.routing.base}
        scored = zip(self.heads, self._scorer.scores(base, batch_size), targets, strict=True)
        return [
            Batch(scores, {n: as_column("groups", c) for n, c in head.groups_in(named).items()}, *t)
            for head, scores, t in scored
        ]

    def _scores(self, named: Mapping[str, Any]) -> list[tf.Tensor]:
        outputs = self.outputs(named)
        return [head.scores_in(outputs) for head in self.heads]


class _Scorer(keras.Model):
    """Each head's scores alone. As a model, it takes all that Keras can batch."""

    def __init__(self, scores_of: Callable[[Any], list[tf.Tensor]], count: int) -> None:
        super().__init__(name="scorer", dtype="float32", autocast=False)
        self.supports_jit, self.built, self._scores_of, self._count = False, True, scores_of, count

    def call(self, inputs: Any) -> list[tf.Tensor]:
        return self._scores_of(inputs)

    def scores(self, inputs: dict[str, Any], batch_size: int | None) -> list[np.ndarray]:
        """Keeps to the user's batches, as larger ones may not fit in memory. None is one batch."""
        leaves = list(inputs.values())
        if (rows := leaves[0].shape[0]) == 0:
            return [np.zeros(0)] * self._count
        is_plain = (
            tf.is_tensor(x) or (isinstance(x, np.ndarray) and x.dtype.kind != "O") for x in leaves
        )
        if batch_size is None and all(is_plain):
            return self.predict_on_batch(inputs)
        return self.predict(inputs, batch_size=batch_size or rows, verbose=0)


def _check_lengths(columns: Mapping[str, Any]) -> None:
    lengths = {
        name: column.shape[0] if hasattr(column, "shape") else len(column)
        for name, column in columns.items()
        if column is not None
    }
    if len(set(lengths.values())) > 1:
        raise InputError(
            "The inputs differ in length: {items!L}. Pass one value per row in each.",
            items=lengths.items(),
        )
