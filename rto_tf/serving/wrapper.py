"""The score of a wrapped signature: which output holds it, and what the policy answers for it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError, Message, listing
from rto_tf.base.types import Bools, Floats, Ints
from rto_tf.data.inputs import score_columns
from rto_tf.data.outcomes import Outcome
from rto_tf.data.scales import ROUNDING, SUM_SLACK
from rto_tf.graph.groups import SEPARATOR, shape_of, text_of
from rto_tf.graph.policy import Answers, GraphPolicy
from rto_tf.policy.attachments import check_column_applies, check_column_of
from rto_tf.policy.policy import Policy
from rto_tf.policy.prefixes import DEFAULT_PREFIX, output_names
from rto_tf.rules.draws import draws
from rto_tf.serving.features import Feature, Signature, as_the_graph_reads, group_positions
from rto_tf.serving.probes import row_count, run_source, synthetic_requests
from rto_tf.serving.session import Tensors, dense_specs
from rto_tf.serving.source import Source


@dataclasses.dataclass(frozen=True)
class Score:
    """The score output's name, the shape of one row of it, and the score's column if it has one."""

    output: str
    row_shape: tuple[int, ...]
    column: int | None = None

    def is_no_and_yes(self, outcome: Outcome) -> bool:
        """Says whether one score takes two columns, those of a no and a yes."""
        return self.row_shape == (2,) and self.column is None and not outcome.scale.has_columns

    def own_columns(self, values: np.ndarray) -> Floats:
        """Returns a row for each row of the output, of the columns that make up the score."""
        rows = values.astype(np.float64).reshape(-1, math.prod(self.row_shape))
        return rows if self.column is None else rows[:, [self.column]]

    def other_columns(self, values: np.ndarray) -> np.ndarray:
        """Returns the rest of the output."""
        rows = values.reshape(-1, math.prod(self.row_shape))
        return rows[:, :0] if self.column is None else np.delete(rows, self.column, axis=1)

    def read(self, values: np.ndarray, outcome: Outcome) -> Floats:
        """Returns the score, or the classes' scores, of each row of the output, valid or not."""
        rows = self.own_columns(values)
        if outcome.scale.has_columns:
            return rows
        return outcome.scale.of_two_columns(rows) if self.is_no_and_yes(outcome) else rows[:, 0]


def read_score_outputs(score_output: Any, names: list[str]) -> dict[str, str | None]:
    """Returns the output that `score_output` names for each wrapped signature, if it names one."""
    if score_output is None or isinstance(score_output, str):
        return dict.fromkeys(names, score_output)
    if isinstance(score_output, Mapping) and all(
        name in names and isinstance(output, str) for name, output in score_output.items()
    ):
        return {name: score_output.get(name) for name in names}
    raise InputError(
        "{@score_output} must be the name of an output, or a dict from the wrapped signatures "
        "({names!l}) to such names; got {score_output!r}."
    )


def find_score(
    source: Source, signature: Signature, named: str | None, column: int | None, real: list[Tensors]
) -> Score:
    """Returns the output that is named, or else the only one that could be a score."""
    specs, outcome = dense_specs(signature.definition.outputs), signature.policy.options.outcome
    check_column_applies(column, outcome)
    shapes = {
        name: spec.shape
        for name, spec in specs.items()
        if named in (None, name) and spec.dtype.is_floating and name not in source.added_outputs
    }
    if not all(shape[1:].is_fully_defined() for shape in shapes.values()):
        shapes = _measured(source, signature, shapes, real)
    # A constant such as a class prior has a first axis, but it is not the batch's.
    inputs = dense_specs(signature.definition.inputs).values()
    batch_sizes = {None, *([spec.shape[0] for spec in inputs if spec.shape.rank] or [1])}
    candidates = [
        name
        for name, shape in shapes.items()
        if _holds_scores(shape, column, outcome) and shape[0] in batch_sizes
    ]
    if len(candidates) == 1:
        return Score(candidates[0], tuple(shapes[candidates[0]][1:]), column)

    def described(name: str) -> str:
        return f"{name!r} ({specs[name].dtype.name}, shape {shapes.get(name, specs[name].shape)})"

    if candidates:
        raise InputError(
            "Signature {signature!r} has several outputs that could be the score: {candidates}. "
            "Name one in {@score_output}.",
            signature=signature.name,
            candidates=listing(candidates, described, most=30),
        )
    if len(shapes) == 1 and (shape := next(iter(shapes.values()))).rank and column is not None:
        check_column_of(tuple(shape), column, outcome)
    if named is None:
        problem = Message("has no output that could be the score")
    elif named in specs:
        problem = Message("cannot use {@score_output} {named!r} as the score")
    else:
        problem = Message("has no {@score_output} {named!r}")
    needed = Message(
        "A score is a float of shape (n,) or (n, 1), or (n, 2) for two classes. Name such an "
        "output, or pick one column of a wider one with {@score_column}."
    )
    if outcome.scale.has_columns:
        template = "The policy has {count} classes, so it needs floats of shape (n, {count})."
        needed = Message(template, count=outcome.count)
    raise InputError(
        "Signature {signature!r} {problem}; it has {outputs}. {needed}",
        signature=signature.name,
        problem=problem,
        needed=needed,
        outputs=listing(list(specs), described, most=30),
    )


def _holds_scores(shape: tf.TensorShape, column: int | None, outcome: Outcome) -> bool:
    if column is not None:
        return shape.rank in (1, 2) and column < ([*shape[1:], 1][0] or 0)
    try:
        return shape.rank is not None and score_columns(tuple(shape), outcome) > 0
    except ValueError:
        return False


def _measured(
    source: Source, signature: Signature, shapes: dict[str, tf.TensorShape], real: Sequence[Tensors]
) -> dict[str, tf.TensorShape]:
    """Fills in the shapes that the graph leaves open, as tf.squeeze does, by running the model."""
    # On a copy, because a call may change a variable, and the copy that is saved must not change.
    model = source.load()
    # With one row, tf.squeeze would take the batch axis too.
    several = [request for request in real if row_count(signature, request) > 1]
    for request in (*synthetic_requests(signature, rows=3), *several):
        outputs = run_source(model, signature, request)
        if outputs is not None:
            found = {name: outputs[name].shape for name in shapes}
            return {name: tf.TensorShape(s and [None, *s[1:]]) for name, s in found.items()}
    return shapes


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
