"""`rto-tf apply`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from rto_tf.cli import flags
from rto_tf.cli.scored import Batch, Reading, Scored, open_scored
from rto_tf.cli.tables import writer
from rto_tf.core.data.groups import group_of
from rto_tf.core.messages import InputError, Message, silenced, warn
from rto_tf.core.policy import Policy, UnknownGroupWarning
from rto_tf.core.prefixes import output_names

PREDICTION, DECISION, KNOWN_GROUP = output_names()


@click.command()
@flags.policy
@flags.file
@flags.score
@flags.policy_groups
@click.option("--key", metavar="COLUMN", help="An id that makes a row's decision repeatable.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=flags.NEW_FILE,
    help="The file to write: .csv, .tsv, .jsonl or .parquet, and .gz to compress it.",
)
@flags.decimal
@flags.encoding
@flags.sheet
@flags.case_sensitive
def apply(policy_path: Path, file: Path, output: Path, **given: Any) -> None:
    """Apply POLICY to the scores in FILE.

    The output has every row and column of FILE, in order, and then rto_prediction (the chance
    of a yes, or the adjusted value), rto_decision (not for regression) and rto_known_group.

    \b
    Example:
      rto-tf apply policy.json new.csv --score score --key id -o decisions.csv
    """
    writer.output_format(output)
    flags.check_distinct(output, "-o", file, policy_path)
    policy = Policy.load(policy_path)
    added = {PREDICTION: "DOUBLE", DECISION: "BIGINT", KNOWN_GROUP: "BOOLEAN"}
    if not policy.options.scale.decides:
        del added[DECISION]
    with open_scored(file, Reading.take(given), policy.options, policy) as scored:
        writer.write(scored.rows, added, _outputs(policy, scored), output)
    click.echo(f"Wrote {scored.rows.count:,} rows to {output}.", err=True)


def _outputs(policy: Policy, scored: Scored) -> Iterator[dict[str, np.ndarray]]:
    """Yields each batch's new columns. What calls for a warning is counted over the whole file."""
    lenient = dataclasses.replace(policy, unknown_group="unadjusted")
    unknown, unkeyed, first = 0, 0, None
    for batch in scored.batches("Applying"):
        known = policy.known(batch.groups)
        if not first and not known.all():
            first = _describe_unknown(policy, scored, batch, int(np.argmin(known)))
            if policy.unknown_group == "error":
                raise InputError(
                    "{first} Mend the row, or fit with {@unknown_group:unadjusted}.", first=first
                )
        unknown += int(np.count_nonzero(~known))
        columns = _predictions(lenient, batch)
        if DECISION in columns and batch.keys is None:
            unkeyed += int(np.count_nonzero(columns[DECISION] != columns[PREDICTION]))
        yield {**columns, KNOWN_GROUP: known}
    if unknown:
        warn(
            "{first} {count:,} such row(s) were left unadjusted, with rto_known_group false.",
            first=first,
            count=unknown,
        )
    if unkeyed:
        warn(
            "{count:,} row(s) got a random decision, which may change from run to run. To make it "
            "repeatable, name a column of ids with {@keys}.",
            count=unkeyed,
        )


def _predictions(policy: Policy, batch: Batch) -> dict[str, np.ndarray]:
    with silenced(UnknownGroupWarning):
        h = policy.predict(batch.scores, batch.groups)
        if not policy.options.scale.decides:
            return {PREDICTION: h}
        # Off the ramp no draw can change the decision, so most keys need no hashing.
        decisions, ramp = h.astype(np.int64), (h > 0) & (h < 1)
        groups = {feature: values[ramp] for feature, values in batch.groups.items()}
        keys = None if batch.keys is None else batch.keys[ramp]
        decisions[ramp] = policy.decide(batch.scores[ramp], groups, keys)
    return {PREDICTION: h, DECISION: decisions}


def _describe_unknown(policy: Policy, scored: Scored, batch: Batch, row: int) -> Message:
    parts = [values[row] for values in batch.groups.values()]
    unseen = Message("{group!r} is not in the policy", group=group_of(parts))
    return Message(
        "{at}: the group {problem}. The policy knows {groups!l}.",
        at=scored.rows.table.at(batch.start + row),
        problem=unseen if all(parts) else "is missing",
        groups=policy.groups,
    )
