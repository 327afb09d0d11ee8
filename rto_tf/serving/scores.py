"""Finds which output of a signature is the score, and how it is laid out."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError, Message, listing
from rto_tf.base.types import Floats
from rto_tf.data.inputs import score_columns
from rto_tf.data.outcomes import Outcome
from rto_tf.policy.attachments import check_column_applies, check_column_of
from rto_tf.serving.probes import row_count, run_source, synthetic_requests
from rto_tf.serving.session import Tensors, dense_specs
from rto_tf.serving.signatures import Signature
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
