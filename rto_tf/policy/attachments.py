"""Which score of a model each of its policies adjusts, and which policies can share a model."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any

from rto_tf.base import files
from rto_tf.base.checks import check_choice, check_whole
from rto_tf.base.files import parsing, read_header
from rto_tf.base.messages import InputError, warn
from rto_tf.data.groups import read_feature_names
from rto_tf.data.inputs import score_columns
from rto_tf.data.outcomes import Outcome
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy
from rto_tf.policy.prefixes import attachment_in_saved_model, prefixes_in

_FORMAT = "rto-tf attachment"
_FIELDS_1 = ("outputs", "column", "key_feature", "mode")


@dataclasses.dataclass(frozen=True)
class Attachment:
    """How a policy is attached to a model.

    Attributes:
        outputs: The score's name in each signature. It is empty where that is not known, as in an
            export of rto-tf 0.1.0.
        column: The score's column in that output, or None if it is the whole output.
    """

    options: Options
    prefix: str
    outputs: Sequence[str] = ()
    column: int | None = None
    key_feature: str | None = None
    mode: str = "add"

    def to_json(self) -> str:
        """Returns the text of the file that an export keeps beside the policy's."""
        fields = {name: getattr(self, name) for name in _FIELDS_1}
        return json.dumps({"format": _FORMAT, "format_version": 1, **fields}, indent=2) + "\n"

    def check_beside(self, others: Iterable["Attachment"]) -> None:
        """Refuses a prefix or a score that is taken, and warns of draws that are shared."""
        for other in others:
            is_apart = None not in (self.column, other.column) and self.column != other.column
            if not other.outputs or (set(self.outputs) & set(other.outputs) and not is_apart):
                raise InputError(
                    "The model already has a policy appended (prefix {prefix!r}) to {score}, and a "
                    "second one on the same score would undo the first one's parity. Pass the "
                    "original model, or name another score in {@score_output} or {@score_column}.",
                    prefix=other.prefix,
                    score="this score" if other.outputs else "a score that it does not name",
                )
            if other.prefix == self.prefix:
                raise InputError(
                    "The model already has a policy under {@prefix} {prefix!r}. Pass another, such "
                    'as "limit".',
                    prefix=self.prefix,
                )
            shares_key = self.key_feature and self.key_feature == other.key_feature
            if shares_key and self.options.draws_like(other.options):
                warn(
                    "The policies {first!r} and {second!r} share {@key_feature} {key!r} and "
                    "{@decision_seed=}{seed}, so the same people are unlucky in both. Fit one of "
                    "them with another {@decision_seed}.",
                    first=other.prefix,
                    second=self.prefix,
                    key=self.key_feature,
                    seed=self.options.decision_seed,
                )


def attachments_in(folder: files.PathLike) -> list[tuple[Attachment, Policy]]:
    """Returns the policies of an exported SavedModel, in order of prefix."""
    attached = []
    for prefix in prefixes_in(folder):
        path = files.join(folder, attachment_in_saved_model(prefix))
        fields = {}
        if files.exists(path):
            with parsing(path, "record of a policy's score", "Export the model again."):
                header = read_header(files.read_bytes(path, 2**20), _FORMAT, 1)
                fields = _checked({name: header[name] for name in _FIELDS_1})
        policy = Policy.load(folder, prefix)
        attached.append((Attachment(policy.options, prefix, **fields), policy))
    return attached


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    check_choice("mode", fields["mode"], ("add", "replace"))
    read_score_column(fields["column"])
    read_feature_names(
        [] if fields["key_feature"] is None else [fields["key_feature"]], "key_feature"
    )
    return {**fields, "outputs": read_feature_names(fields["outputs"], "outputs")}


def read_score_column(score_column: Any) -> int | None:
    """Checks the argument `score_column`, before the output's width is known."""
    return None if score_column is None else check_whole("score_column", score_column, 0, 2**31)


def check_column_applies(column: int | None, outcome: Outcome) -> None:
    """Refuses to pick one column for a policy that reads them all."""
    if column is not None and outcome.scale.has_columns:
        raise InputError(
            "{@score_column} does not apply to {@score_type:{kind}}, which reads a column for each "
            "class; got {column}. Leave it out.",
            kind=outcome.scale.name,
        )


def check_column_of(shape: Sequence[int | None], column: int | None, outcome: Outcome) -> None:
    """Refuses a column that an output lacks, and a wide output of which none is chosen."""
    width = shape[1] if len(shape) == 2 else 1
    check_column_applies(column, outcome)
    if outcome.scale.has_columns and width is not None:
        score_columns(shape, outcome)
        return
    if column is not None and (len(shape) > 2 or (width is not None and column >= width)):
        raise InputError(
            "{@score_column} is {column}, but the output has shape {shape}. Columns count from 0.",
            shape=tuple(shape),
        )
    if column is None and width not in (None, *outcome.scale.widths):
        raise InputError(
            "The output has shape {shape}, and a policy adjusts one score per row. Pass "
            "{@score_column}, from 0 to {last}, or for a softmax {@score_type:multiclass}.",
            shape=tuple(shape),
            last=(width or 0) - 1,
        )
