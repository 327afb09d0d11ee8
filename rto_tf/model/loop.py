"""The loops behind an appended model's `fit` and `evaluate`, with Keras's callbacks.

They are ours and not Keras's because every batch must be checked and remembered in Python: a graph
could only drop a bad row in silence.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from rto_tf.base.messages import InputError, Message, silenced, warn
from rto_tf.base.types import Floats, Ints
from rto_tf.data.sample import Sample
from rto_tf.layers import training
from rto_tf.layers.compatibility import take_restored_epoch
from rto_tf.layers.membership import step_rows
from rto_tf.layers.sgd import StepRows
from rto_tf.layers.state import LayerState
from rto_tf.model.feeds import BatchFeed, Feed, Samples
from rto_tf.model.gaps import LayerGap, with_largest
from rto_tf.model.scoring import Scoring
from rto_tf.policy.borrowing import tiny_groups
from rto_tf.policy.fitter import warn_if_coarse
from rto_tf.policy.validation import validate_audit

Logs = dict[str, float]
# The weights of each layer.
Snapshot = list[list[np.ndarray]]


class Loop:
    """Runs the layers of an appended model over feeds.

    Attributes:
        gaps: Each policy's gap, which is `gap` if it is the only one and otherwise `PREFIX_gap`.
    """

    def __init__(self, model: keras.Model, scoring: Scoring) -> None:
        heads = scoring.heads
        self._scoring = scoring
        self._model = model
        # For each layer, the slots of the groups that this fit is known to have too few rows of.
        self._tiny_slots: dict[int, Ints] = {}
        self._base_weights = scoring.base_weights
        self._layers = [head.layer for head in heads]
        names = ["gap"] if len(heads) == 1 else [f"{head.prefix}_gap" for head in heads]
        self.gaps = list(map(LayerGap, self._layers, names))

    def callbacks(self, given: Any, verbose: Any, has_history: bool, **params: Any) -> Any:
        """Returns the CallbackList for a user's callbacks."""
        if not isinstance(given, keras.callbacks.CallbackList):
            given = keras.callbacks.CallbackList(
                given, has_history, verbose != 0, self._model, verbose=verbose, **params
            )
        for callback in given.callbacks:
            if isinstance(callback, keras.callbacks.SwapEMAWeights):
                raise InputError(
                    "An appended model has no optimizer, and so no average of its weights. Leave "
                    "out SwapEMAWeights, which belongs in the base model's own `fit`."
                )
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
        checksums: Floats,
    ) -> None:
        """Trains each trainable layer by SGD, and ends at the optimum for all the rows that came.

        An epoch's `gap` is that of its last thresholds on all those rows. If the rows are refused
        on the way, the thresholds are put back. `checksums` are `BaseWeights.checksums` from before
        any of the rows were scored.
        """
        before = self._snapshot()
        try:
            self._begin(feed, len(epochs))
            final = self._run_epochs(feed, callbacks, epochs, validation, validated, checksums)
            if not np.array_equal(checksums, self._base_weights.checksums()):
                raise InputError(
                    "The base model's weights changed during `fit`, so the thresholds would not be "
                    "for its scores. A callback may have trained or loaded them, or a layer may "
                    "update its state when it predicts. Keep them fixed, and call `fit` again."
                )
        except InputError:
            self._restore(before)
            raise
        if final:
            # A callback may have restored an epoch that had seen only some of the rows.
            self._restore(final)

    def evaluate(self, feed: Feed, callbacks: Any, checks_rows: bool = True) -> Logs:
        """Returns the gaps on a feed's rows, counted and checked as in an audit."""
        model = self._model
        model.stop_evaluating = False
        model.reset_metrics()
        callbacks.on_test_begin()
        for step, run in enumerate(self._steps(feed, is_training=False)):
            callbacks.on_test_batch_begin(step)
            callbacks.on_test_batch_end(step, run())
            if model.stop_evaluating:
                break
        samples = feed.samples()
        if checks_rows:
            for layer, sample in zip(self._layers, samples, strict=True):
                validate_audit(sample, layer.to_policy())
        logs = self._logs(feed, samples)
        callbacks.on_test_end(logs)
        return logs

    def _begin(self, feed: Feed, epochs: int) -> None:
        """Readies each layer for the rows to come, as far as those can be seen."""
        preview = feed.preview(epochs)
        self._require_people(feed)
        self._tiny_slots = {}
        for place, layer in enumerate(self._layers):
            state = layer.state
            if not layer.trainable:
                state.require_fitted()
            elif preview is None:
                state.vocabulary.require_groups()
                training.forget_rows(state)
            else:
                # Its warnings come at the end, when all the rows are known.
                with silenced():
                    training.begin(state, preview[place])
                if not state.options.sums_offsets:
                    slots = state.vocabulary.slots(preview[place].groups)
                    self._tiny_slots[place] = slots[tiny_groups(preview[place], state.options)]

    def _require_people(self, feed: Feed) -> None:
        """Refuses a promise that would count one person as several."""
        for place, layer in enumerate(self._layers):
            if layer.trainable and layer.state.options.assurance and feed.may_count_twice(place):
                raise InputError(
                    "{@assurance} counts each person as evidence, and this data may repeat rows "
                    "that have no key. Give every row its {@key_feature}. Or pass each row once, "
                    "without `repeat` or `steps_per_epoch`."
                )

    def _run_epochs(
        self,
        feed: Feed,
        callbacks: Any,
        epochs: range,
        validation: Callable[[], Feed] | None,
        validated: Container[int],
        checksums: Floats,
    ) -> Snapshot | None:
        """Returns the final weights, or None if there was no epoch to reach them in."""
        model = self._model
        model.stop_training = False
        callbacks.on_train_begin()
        self._scoring.record_input_types()
        logs: Logs = {}
        final = None
        if feed.is_whole and self._finishes_each_epoch(callbacks):
            final = self._finish(feed.samples(), checksums)
        for epoch in range(take_restored_epoch(model) or epochs.start, epochs.stop):
            callbacks.on_epoch_begin(epoch)
            # After a callback has stopped an unfinished fit, one epoch with no batch ends it.
            had_batches = not model.stop_training and self._train_epoch(feed, callbacks, not final)
            is_last = not had_batches or model.stop_training or epoch + 1 == epochs.stop
            samples = feed.samples()
            self._require_people(feed)
            self._record_source(checksums)
            if not final and is_last:
                final = self._finish(samples, checksums)
            elif not final and self._finishes_each_epoch(callbacks):
                # The rows so far may be too few to fit, as when a stream is sorted by group.
                with silenced(), contextlib.suppress(InputError):
                    self._finish(samples, checksums)
            with contextlib.nullcontext() if final else silenced():
                logs = self._logs(feed, samples)
                if validation and epoch + 1 in validated:
                    gaps = self.evaluate(validation(), callbacks, checks_rows=bool(final))
                    logs |= {f"val_{name}": gap for name, gap in gaps.items()}
            callbacks.on_epoch_end(epoch, logs)
            if final and (is_last or model.stop_training):
                break
        if isinstance(feed, BatchFeed):
            self._warn_of_weights(logs)
        callbacks.on_train_end(logs)
        return final

    def _finishes_each_epoch(self, callbacks: Any) -> bool:
        """Says whether an epoch needs more than its steps to end with a policy."""
        # ModelCheckpoint and EarlyStopping may keep any epoch.
        if any(hasattr(callback, "monitor") for callback in callbacks.callbacks):
            return True
        return any(layer.trainable and not layer.train_step.is_ready for layer in self._layers)

    def _train_epoch(self, feed: Feed, callbacks: Any, is_training: bool) -> bool:
        """Runs an epoch's batches, and says whether there were any."""
        step = None
        self._model.reset_metrics()
        for step, run in enumerate(self._steps(feed, is_training)):
            callbacks.on_train_batch_begin(step)
            logs = run()
            self._model.optimizer.iterations += 1
            callbacks.on_train_batch_end(step, logs)
            if self._model.stop_training:
                break
        return step is not None

    def _steps(self, feed: Feed, is_training: bool) -> Iterator[Callable[[], Logs]]:
        """Yields, for each batch of an epoch, a function that runs it."""
        states = [layer.state for layer in self._layers]
        are_trained = [is_training and layer.trainable for layer in self._layers]
        functions = [
            gap.measure_and_step if is_trained and gap.layer.train_step.is_ready else gap.measure
            for gap, is_trained in zip(self.gaps, are_trained, strict=True)
        ]
        converted = None
        for samples, places in feed.epoch():
            # All the batches of arrays come from the same samples, which are converted once.
            if samples is not converted:
                tables = list(map(_columns_of, states, samples, are_trained))
                if is_training:
                    for place, slots in self._tiny_slots.items():
                        rows, _ = tables[place]
                        rows.weights[np.isin(rows.slots[:, 0], slots)] = 0
                converted = samples
            yield functools.partial(self._run_batch, functions, tables, places)

    def _run_batch(
        self,
        functions: Sequence[Callable[..., Any]],
        tables: Sequence[tuple[StepRows, Floats]],
        places: Sequence[Ints | slice],
    ) -> Logs:
        """Runs each layer's function on some rows of its table. Returns the gaps that are known."""
        gaps = {}
        for gap, function, table, batch in zip(self.gaps, functions, tables, places, strict=True):
            rows, labels = table
            taken = StepRows(*(column[batch] for column in rows))
            gaps[gap.name] = float(function(taken, labels[batch]))
        return {name: gap for name, gap in with_largest(gaps).items() if not math.isnan(gap)}

    def _finish(self, samples: Samples, checksums: Floats) -> Snapshot:
        """Takes each trainable layer to its optimum, and returns the weights."""
        for layer, sample in zip(self._layers, samples, strict=True):
            if layer.trainable:
                training.finish(layer.train_step, sample)
                if sample.bucketing is not None:
                    remedy = Message("Pass the rows as arrays, or call `adapt` on the layer.")
                    warn_if_coarse(sample, layer.to_policy(), remedy)
        self._record_source(checksums)
        return self._snapshot()

    def _record_source(self, checksums: Floats) -> None:
        """Gives each layer that is being fitted the base's checksums and its inputs' types."""
        for layer, of_layer in zip(self._layers, checksums, strict=True):
            if layer.trainable and layer.weights:
                layer.state.write({"base_checksums": of_layer})
        self._scoring.record_input_types()

    def _logs(self, feed: Feed, samples: Samples) -> Logs:
        """Returns each gap and, where the rows have weights, what it is without them."""
        pairs = zip(self.gaps, samples, strict=True)
        logs = with_largest({gap.name: gap.on(sample) for gap, sample in pairs})
        # The weighted rows have given any warning.
        with silenced():
            for gap, sample in zip(self.gaps, feed.unweighted(), strict=True):
                if sample is not None:
                    logs[f"unweighted_{gap.name}"] = gap.on(sample)
        return logs

    def _warn_of_weights(self, logs: Logs) -> None:
        """Points out weights that matter, as a dataset may hold those of the base model's fit."""
        for gap in self.gaps:
            unweighted = logs.get(f"unweighted_{gap.name}", math.nan)
            weighted = logs.get(gap.name, math.nan)
            if unweighted > 1.1 * max(weighted, gap.layer.state.options.epsilon) + 1e-3:
                warn(
                    "`{gap.name}` is {weighted:.3g} under the weights that the batches hold, and "
                    "{unweighted:.3g} with each row counted once. If those are class weights, "
                    "leave them out and fit again."
                )

    def _snapshot(self) -> Snapshot:
        return [layer.get_weights() for layer in self._layers]

    def _restore(self, snapshot: Snapshot) -> None:
        for layer, values in zip(self._layers, snapshot, strict=True):
            # Weights that were made since then cannot go again, but zeros mean "not fitted".
            layer.set_weights(values or [np.zeros(weight.shape) for weight in layer.weights])


def _columns_of(state: LayerState, sample: Sample, is_trained: bool) -> tuple[StepRows, Floats]:
    """Returns a sample as steps take it. A group with no slot is refused, or counts as a blank."""
    options = state.options
    options.fairness.require_labels(sample)
    if is_trained:
        state.vocabulary.required_slots(options.rule_groups(sample.groups))
    rows = step_rows(sample, sample.counted("rate").copy(), state.vocabulary, options)
    return rows, np.ones(len(sample.codes)) if sample.labels is None else sample.labels
