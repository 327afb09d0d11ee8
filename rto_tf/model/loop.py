"""The loops behind an appended model's `fit` and `evaluate`, with Keras's callbacks.

They are ours and not Keras's because every batch must be checked and remembered in Python: a graph
could only drop a bad row in silence.
"""

import contextlib
import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from rto_tf.base.messages import InputError, Message, silenced
from rto_tf.data.sample import Sample
from rto_tf.layers.compatibility import restored_epoch
from rto_tf.layers.layer import RTOLayer
from rto_tf.model.feeds import Feed, Samples
from rto_tf.model.gaps import Gap, with_largest
from rto_tf.model.head import Head
from rto_tf.policy.fitter import warn_if_coarse
from rto_tf.policy.validation import validate_audit

Logs = dict[str, float]


class Loop:
    """Runs the layers of an appended model over feeds.

    Attributes:
        gaps: Each policy's gap, which is `gap` if it is the only one and otherwise `PREFIX_gap`.
    """

    def __init__(self, model: keras.Model, heads: Sequence[Head]) -> None:
        self._model, self._layers = model, [head.layer for head in heads]
        self.gaps = [Gap(h.layer, f"{h.prefix}_gap" if heads[1:] else "gap") for h in heads]

    def callbacks(self, given: Any, verbose: Any, has_history: bool, **params: Any) -> Any:
        """Returns the CallbackList for a user's callbacks."""
        if not isinstance(given, keras.callbacks.CallbackList):
            given = keras.callbacks.CallbackList(
                given, has_history, verbose != 0, self._model, verbose=verbose, **params
            )
        for callback in given.callbacks:
            # Keras knows which way is better only for the metrics that were compiled.
            watches_gap = str(getattr(callback, "monitor", "")).endswith("gap")
            if watches_gap and getattr(callback, "mode", None) == "auto":
                callback.mode = "min"
        return given

    def fit(
        self,
        feed: Feed,
        callbacks: Any,
        epochs: range,
        validation: Callable[[], Feed] | None,
        validated: Container[int],
    ) -> None:
        """Trains each trainable layer by SGD, and ends at the optimum for all the rows that came.

        An epoch's `gap` is that of its last thresholds on all those rows. If the rows are refused
        on the way, the thresholds are put back.
        """
        model, before = self._model, self._weights()
        # ModelCheckpoint and EarlyStopping may keep any epoch, so each must end with a policy.
        is_watched = any(hasattr(callback, "monitor") for callback in callbacks.callbacks)

        def must_finish() -> bool:
            return is_watched or not all(each.can_step for each in self._layers if each.trainable)

        try:
            self._begin(feed, len(epochs))
            model.stop_training, logs = False, {}
            callbacks.on_train_begin()
            final = self._finish(feed.rows()) if feed.is_whole and must_finish() else None
            for epoch in range(restored_epoch(model) or epochs.start, epochs.stop):
                callbacks.on_epoch_begin(epoch)
                # After a callback has stopped an unfinished fit, one epoch with no batch ends it.
                goes_on = not model.stop_training and self._train_epoch(feed, callbacks, not final)
                is_last = not goes_on or model.stop_training or epoch + 1 == epochs.stop
                rows = feed.rows()
                if is_last and not final:
                    final = self._finish(rows)
                elif must_finish() and not final:
                    # The rows so far may be too few to fit, as when a stream is sorted by group.
                    with silenced(), contextlib.suppress(InputError):
                        self._finish(rows)
                with contextlib.nullcontext() if final else silenced():
                    logs = self._logs(rows)
                    if validation and epoch + 1 in validated:
                        found = self.evaluate(validation(), callbacks, bool(final))
                        logs |= {f"val_{name}": gap for name, gap in found.items()}
                callbacks.on_epoch_end(epoch, logs)
                if final and (is_last or model.stop_training):
                    break
            callbacks.on_train_end(logs)
        except InputError:
            self._put_back(before)
            raise
        # A callback may have restored an epoch that had seen only some of the rows.
        self._put_back(final or [])

    def evaluate(self, feed: Feed, callbacks: Any, validated: bool = True) -> Logs:
        """Returns the gaps on a feed's rows, counted as an audit counts them."""
        model = self._model
        model.stop_evaluating = False
        model.reset_metrics()
        callbacks.on_test_begin()
        for step, run in enumerate(self._steps(feed, is_training=False)):
            callbacks.on_test_batch_begin(step)
            callbacks.on_test_batch_end(step, run())
            if model.stop_evaluating:
                break
        rows = feed.rows()
        if validated:
            for layer, sample in zip(self._layers, rows, strict=True):
                validate_audit(sample, layer.to_policy())
        logs = self._logs(rows)
        callbacks.on_test_end(logs)
        return logs

    def _begin(self, feed: Feed, epochs: int) -> None:
        preview = feed.preview(epochs)
        for place, layer in enumerate(self._layers):
            if not layer.trainable:
                layer.require_fitted()
            elif layer.options.assurance and feed.may_repeat:
                raise InputError(
                    "{@assurance} counts each row as evidence, and a stream with no end may repeat "
                    "rows. Pass arrays, or batches that hold each row once, and leave out "
                    "`steps_per_epoch`."
                )
            elif preview is None:
                layer.slots.require_groups()
                layer.forget()
            else:
                # Its warnings come at the end, when all the rows are known.
                with silenced():
                    layer.prepare(preview[place])

    def _train_epoch(self, feed: Feed, callbacks: Any, is_training: bool) -> bool:
        """Says whether there was any batch."""
        step = None
        self._model.reset_metrics()
        for step, run in enumerate(self._steps(feed, is_training)):
            callbacks.on_train_batch_begin(step)
            callbacks.on_train_batch_end(step, run())
            if self._model.stop_training:
                break
        return step is not None

    def _steps(self, feed: Feed, is_training: bool) -> Iterator[Callable[[], Logs]]:
        """Yields for each batch what runs it, and returns the running gaps that are known."""
        trains = [is_training and layer.trainable for layer in self._layers]
        runs = [
            gap.learn if is_trained and gap.layer.can_step else gap.measure
            for gap, is_trained in zip(self.gaps, trains, strict=True)
        ]
        whole = None
        for samples, batch in feed.epoch():
            if samples is not whole:
                whole, tables = samples, list(map(_columns, self._layers, samples, trains))

            def run(tables: Any = tables, batch: Any = batch) -> Logs:
                found = {
                    gap.name: float(step(*(column[points] for column in table)))
                    for gap, step, table, points in zip(self.gaps, runs, tables, batch, strict=True)
                }
                return {n: gap for n, gap in with_largest(found).items() if not math.isnan(gap)}

            yield run

    def _finish(self, rows: Samples) -> list[list[np.ndarray]]:
        """Takes each trainable layer to its optimum, and returns the weights."""
        for layer, sample in zip(self._layers, rows, strict=True):
            if layer.trainable:
                layer.finish(sample)
                if sample.bucketing is not None:
                    remedy = Message("Pass the rows as arrays, or call `adapt` on the layer.")
                    warn_if_coarse(sample, layer.to_policy(), remedy)
        return self._weights()

    def _logs(self, rows: Samples) -> Logs:
        pairs = zip(self.gaps, rows, strict=True)
        return with_largest({gap.name: gap.on(sample) for gap, sample in pairs})

    def _weights(self) -> list[list[np.ndarray]]:
        return [layer.get_weights() for layer in self._layers]

    def _put_back(self, weights: Sequence[list[np.ndarray]]) -> None:
        for layer, values in zip(self._layers, weights, strict=False):
            layer.set_weights(values or [np.zeros(weight.shape) for weight in layer.weights])


def _columns(layer: RTOLayer, sample: Sample, is_trained: bool) -> list[np.ndarray]:
    """Returns scores, slots, weights and labels. A group with no slot weighs nothing."""
    layer.options.fairness.require_labels(sample)
    found = (layer.slots.required_slots if is_trained else layer.slots.slots)(sample.groups)
    slots = found.astype(np.int32)[sample.codes]
    weights = sample.counted("rate") * (slots >= 0)
    labels = weights if sample.labels is None else sample.labels
    return [sample.scores, slots.clip(0), weights, labels]
