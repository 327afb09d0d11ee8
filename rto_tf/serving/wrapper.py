"""What a wrapped signature answers: its graph, and the check of its rows against NumPy."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError
from rto_tf.base.types import Bools, Floats, Ints
from rto_tf.data.outcomes import Outcome
from rto_tf.data.scales import ROUNDING, SUM_SLACK
from rto_tf.graph.groups import SEPARATOR, shape_of, text_of
from rto_tf.graph.policy import Answers, GraphPolicy
from rto_tf.policy.policy import Policy
from rto_tf.policy.prefixes import DEFAULT_PREFIX, output_names
from rto_tf.rules.draws import draws
from rto_tf.serving.features import Feature, as_the_graph_reads, group_positions
from rto_tf.serving.scores import Score
from rto_tf.serving.session import Tensors, dense_specs
from rto_tf.serving.signatures import Signature

Mode = Literal["add", "replace"]

# How far a prediction may lie from the policy's for the very same score.
TOLERANCE = 1e-6


@dataclasses.dataclass(frozen=True)
class ServedPolicy:
    """A policy on one score of a signature, with its answers added or in the score's place."""

    policy: Policy
    score: Score
    mode: Mode
    prefix: str = DEFAULT_PREFIX

    @property
    def outcome(self) -> Outcome:
        """What the score means."""
        return self.policy.options.outcome

    def decision_values(self, dtype: np.dtype) -> np.ndarray:
        """Returns the columns that replace a row's score for each decision, from -1 (a bad row).

        They are scores that the base model's own cutoffs, or its argmax, turn into that decision.
        """
        outcome, (no, yes) = self.outcome, self.outcome.scale.no_and_yes
        cutoffs = np.array([cut.cutoff_score for cut in outcome.cuts])
        between = (cutoffs[:-1] + cutoffs[1:]) / 2
        if outcome.scale.has_columns:
            rows = np.where(np.eye(outcome.count), yes, no)
        elif self.score.is_no_and_yes(outcome):
            # The logit of two columns is their difference.
            second = np.array([no, *(between / 2 if outcome.scale.logistic else between), yes])
            rows = np.column_stack([no + yes - second, second])
        else:
            rows = np.array([no, *between, yes])[:, None]
        rows = rows.astype(dtype)
        read = dataclasses.replace(self.score, row_shape=rows.shape[1:], column=None).read
        if (outcome.base(read(rows, outcome)) != np.arange(len(rows))).any():
            raise InputError(
                "The output {output!r} is {dtype}, which is too coarse to hold a score for each "
                "outcome. Pass {@mode:add}.",
                output=self.score.output,
            )
        return np.vstack([np.full_like(rows[:1], np.nan), rows])

    def wrong_rows(
        self, scores: Floats, groups: Sequence[Sequence[Any]], keys: Any, outputs: Tensors
    ) -> dict[str, Bools]:
        """Says, for each output that the policy bears on, in which rows it is not the policy's.

        `scores` are the source's, from a run of its own that may have rounded them another way.
        `groups` has a column for each feature. There and in `keys`, None is no value.
        """
        positions, served = group_positions(self.policy, groups), outputs[self.score.output]
        size = np.where(np.isfinite(scores), abs(scores), 0) + (
            0.01 if self.outcome.scale.bounded else 1
        )
        noise = rerun_tolerance(served.dtype) * size
        if self.mode == "replace":
            rows, shifts = self.score.own_columns(served), (-noise, noise)
            decisions = self._decisions_in(rows, served.dtype) if self.outcome.decides else None
            if decisions is not None and self.outcome.scale.has_columns:
                # Against the classes after the one that was served, or against those before it.
                side = np.arange(self.outcome.count) - decisions[:, None]
                shifts = np.where(side > 0, -noise, noise), np.where(side < 0, -noise, noise)
            least, most = (self._predict(scores, positions, shift) for shift in shifts)
            if decisions is not None:
                return {self.score.output: self._wrong_decisions(decisions, least, most, keys)}
            slack = rerun_tolerance(served.dtype) * abs(most)
            return {self.score.output: _outside(rows, least - slack, most + slack)}

        names, own = output_names(self.prefix), self.score.read(served, self.outcome)
        h = self._predict(own, positions)
        slack = TOLERANCE + 1e-12 * abs(h)
        wrong = {
            self.score.output: _outside(own, scores - noise, scores + noise),
            names.prediction: _outside(outputs[names.prediction], h - slack, h + slack),
            names.known_group: outputs[names.known_group].ravel() != (positions >= 0),
        }
        if self.outcome.decides:
            decisions = outputs[names.decision].ravel()
            wrong[names.decision] = self._wrong_decisions(decisions, h, h, keys)
        return wrong

    def is_valid(self, scores: Floats) -> Bools:
        """Says for each row whether the policy takes its score. The graph answers NaN if not."""
        low, high = self.outcome.scale.accepted
        valid = in_every_column((scores >= low) & (scores <= high))
        if self.outcome.scale.has_columns and not self.outcome.scale.logistic:
            with np.errstate(invalid="ignore"):
                valid &= abs(scores.sum(axis=1) - 1) <= SUM_SLACK
        return valid

    def _predict(self, scores: Floats, positions: Ints, shift: Floats | float = 0.0) -> Floats:
        places, codes = np.unique(positions, return_inverse=True)
        with np.errstate(invalid="ignore", over="ignore"):
            h = self.policy.rule.take(places).predict(scores + shift, codes)
        h[~self.is_valid(scores)] = np.nan
        return h

    def _decisions_in(self, rows: Floats, dtype: np.dtype) -> Floats:
        """Undoes `decision_values`. A row that is none of them gives NaN."""
        decisions = np.where(np.isnan(rows).all(axis=1), -1, np.nan)
        for decision, values in enumerate(self.decision_values(dtype)[1:]):
            decisions[(rows == values.astype(np.float64)).all(axis=1)] = decision
        return decisions

    def _wrong_decisions(self, decisions: Floats, least: Floats, most: Floats, keys: Any) -> Bools:
        """Says where a decision follows from no draw and no prediction from `least` to `most`."""
        keys = None if keys is None else as_the_graph_reads(keys, are_keys=True)
        u = draws(len(decisions), keys, self.policy.decision_seed, fresh=False)
        # A row with no key may have had any draw in [0, 1).
        ends = np.nan_to_num(u - ROUNDING, nan=0), np.nan_to_num(u + ROUNDING, nan=1)
        lowest, highest = (
            extreme(*(self.outcome.pick(h, end.clip(0, np.nextafter(1, 0))) for end in ends))
            for extreme, h in ((np.minimum, least), (np.maximum, most))
        )
        is_valid = in_every_column(~np.isnan(least))
        return np.where(is_valid, _outside(decisions, lowest, highest), decisions != -1)


def rerun_tolerance(dtype: np.dtype) -> float:
    """Returns how far two runs of one graph may differ, as a share of the value."""
    return 1e-4 if dtype.itemsize > 2 else 2e-2


def wrap(function: Any, signature: Signature, served: ServedPolicy, policy: GraphPolicy) -> Any:
    """Returns the concrete function that takes the place of the loaded signature `function`."""
    score = served.score
    specs = [
        tf.TensorSpec.from_spec(spec, name)
        for name, spec in dense_specs(signature.definition.inputs).items()
    ]
    specs += [tf.TensorSpec([None], feature.dtype, feature.name) for feature in signature.added]

    # Positional, because TensorFlow rewrites keyword names such as "Age" and "native-country".
    def with_rto(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        inputs = {spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)}
        outputs = function(**{name: inputs[name] for name in signature.definition.inputs})
        original = scores = outputs[score.output]
        if not scores.shape[1:].is_fully_defined():
            scores = tf.reshape(scores, [-1, *score.row_shape])
        whole = scores
        if score.column is not None and score.row_shape:
            scores = scores[:, score.column : score.column + 1]
        columns = _columns(signature.features, inputs)
        groups = columns[: len(signature.groups)]
        answers = policy.answers(scores, groups, columns[-1] if signature.key else None)
        if served.mode == "add":
            return {**outputs, **answers.named(served.prefix)}
        replaced = tf.reshape(_replacement(whole, answers, served), shape_of(original))
        replaced.set_shape(original.shape)
        return {**outputs, score.output: replaced}

    return tf.function(with_rto, autograph=False).get_concrete_function(*specs)


def _outside(values: np.ndarray, least: np.ndarray, most: np.ndarray) -> Bools:
    """Says which rows have a value outside its bounds. A bound of NaN asks for NaN."""
    values = values.reshape(least.shape)
    inside = (least <= values) & (values <= most) | np.isnan(values) & np.isnan(least)
    return ~in_every_column(inside)


def in_every_column(holds: Bools) -> Bools:
    """Says for each row whether all of its values are true, however many it has."""
    return np.asarray(holds.all(axis=tuple(range(1, holds.ndim))))


def _replacement(output: tf.Tensor, answers: Answers, served: ServedPolicy) -> tf.Tensor:
    if not served.outcome.decides:
        values = tf.cast(answers.prediction, output.dtype)
    else:
        table = served.decision_values(np.dtype(output.dtype.as_numpy_dtype))
        values = tf.gather(table, tf.reshape(answers.decision, [-1]) + 1)
    score = served.score
    if score.column is None or not score.row_shape:
        return values
    return tf.where(np.arange(score.row_shape[0]) == score.column, values, output)


def _columns(features: tuple[Feature, ...], inputs: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
    """Returns one value per row of each feature."""
    columns = {f.name: inputs[f.name] for f in features if not f.parsed_from}
    for holder in sorted({feature.parsed_from for feature in features if feature.parsed_from}):
        held = [feature for feature in features if feature.parsed_from == holder]
        records = inputs[holder]
        columns |= _parse(records if records.shape.rank == 1 else tf.reshape(records, [-1]), held)
    return [columns[feature.name] for feature in features]


def _parse(records: tf.Tensor, features: list[Feature]) -> dict[str, tf.Tensor]:
    """Returns one value per row of each feature. A row with none, or with several, gets no group.

    A fixed-length parse would fail the whole batch on either row.
    """
    parsed = tf.io.parse_example(records, {f.name: tf.io.VarLenFeature(f.dtype) for f in features})
    rows = shape_of(records)[0]
    return {f.name: (_number if f.bands else _text)(parsed[f.name], rows) for f in features}


def _text(held: tf.SparseTensor, rows: tf.Tensor) -> tf.Tensor:
    # No UTF-8 text holds the separator, so joined values never spell a group by accident.
    return tf.strings.unsorted_segment_join(
        text_of(held.values), held.indices[:, 0], rows, separator=SEPARATOR
    )


def _number(held: tf.SparseTensor, rows: tf.Tensor) -> tf.Tensor:
    values = tf.cast(held.values, tf.float64)
    sums, counts = (
        tf.math.unsorted_segment_sum(each, held.indices[:, 0], rows)
        for each in (values, tf.ones_like(values))
    )
    return tf.where(tf.equal(counts, 1), sums, tf.constant(np.nan, tf.float64))
