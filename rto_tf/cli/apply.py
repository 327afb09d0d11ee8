"""`rto-tf apply`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from rto_tf.base.messages import InputError, Message, silenced, warn
from rto_tf.cli import flags
from rto_tf.cli.roles import ColumnFlags, Roles
from rto_tf.cli.scored import FileBatch, ScoredFile, open_scored
from rto_tf.cli.tables import writer
from rto_tf.cli.tables.writer import Columns
from rto_tf.cli.written_gap import WrittenGap
from rto_tf.data.columns import Coded
from rto_tf.data.display import group_label
from rto_tf.data.outcomes import Outcome, numbered
from rto_tf.policy.policy import Policy, UnknownGroupWarning
from rto_tf.policy.prefixes import DEFAULT_PREFIX, check_prefix
from rto_tf.rules.draws import before_the_draw, decisions

# So many rows seldom get one answer by chance.
_MANY_ROWS = 20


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
@click.option(
    "--explain",
    is_flag=True,
    help="Also write each row's group, the base model's answer, the ramp's ends and the draw.",
)
@click.option(
    "--prefix",
    metavar="NAME",
    help="What the new columns' names begin with; rto unless given. If POLICY is a model that has "
    "several policies, it also says which.",
)
@click.option("--label", metavar="COLUMN", help="The true outcomes, for a gap in error rates.")
@flags.positive_label
@click.option("--weight", metavar="COLUMN", help="The rows' weights, for the gap that is printed.")
@flags.of_files
def apply(
    policy_path: Path, file: Path, output: Path, explain: bool, prefix: str | None, **given: Any
) -> None:
    """Apply POLICY to the scores in FILE.

    The output has every row and column of FILE, in order, and then rto_prediction (the chance
    of a yes, or the adjusted value), rto_decision (not for regression) and rto_known_group.
    Tiers and classes get a column of chances each, such as rto_prediction_approve.
    The command prints the gap of what it wrote, and warns if that is clearly over the policy's
    epsilon.

    \b
    Example:
      rto-tf apply policy.json new.csv --score score --key id -o decisions.csv
    """
    writer.output_format(output)
    flags.check_distinct(output, "-o", file, policy_path)
    policy = flags.policy_for_prefix(policy_path, prefix)
    prefix = check_prefix(DEFAULT_PREFIX if prefix is None else prefix)
    types = {f"{prefix}_{name}": kind for name, kind in _types(policy, explain).items()}
    reading = ColumnFlags.take(given, labels_may_lack=True)
    with open_scored(file, reading, policy.options, policy, streams=True) as scored:
        gap = WrittenGap(policy, scored, Roles.of(reading, policy.options, policy).key)
        batches = (
            {f"{prefix}_{name}": values for name, values in columns.items()}
            for columns in _outputs(policy, scored, explain, prefix, gap)
        )
        writer.write(scored.rows, types, batches, output)
        click.echo(f"Wrote {scored.rows.count:,} rows to {output}.", err=True)
        gap.report()


def _types(policy: Policy, explain: bool) -> dict[str, str]:
    """Returns each new column, without its prefix, and its type."""
    outcome = policy.options.outcome
    answer = "VARCHAR" if _is_named(outcome) else "BIGINT"
    types = dict.fromkeys(_names("prediction", outcome), "DOUBLE")
    types |= {"decision": answer} if outcome.decides else {}
    types["known_group"] = "BOOLEAN"
    if explain:
        types |= {"group": "VARCHAR", "base": answer if outcome.several else "DOUBLE"}
    if explain and outcome.decides:
        ends = (
            ()
            if outcome.unordered
            else (*_names("ramp_start", outcome), *_names("ramp_end", outcome))
        )
        types |= dict.fromkeys([*ends, "draw"], "DOUBLE")
    return types


def _is_named(outcome: Outcome) -> bool:
    return outcome.names != numbered(outcome.count)


def _names(column: str, outcome: Outcome) -> list[str]:
    """Returns a name for each tier or class. A ramp goes by the tier that it leads into."""
    outcomes = outcome.names if column == "prediction" else outcome.names[1:]
    return [f"{column}_{outcome}" for outcome in outcomes] or [column]


def _spread(column: str, values: np.ndarray, outcome: Outcome) -> dict[str, Any]:
    return dict(zip(_names(column, outcome), np.atleast_2d(values.T), strict=True))


def _by_name(answers: np.ndarray, outcome: Outcome) -> Coded | np.ndarray:
    return Coded(answers.astype(np.int64), outcome.names) if _is_named(outcome) else answers


def _outputs(
    policy: Policy, scored: ScoredFile, explain: bool, prefix: str, gap: WrittenGap
) -> Iterator[Columns]:
    """Yields each batch's new columns. What calls for a warning is counted over the whole file."""
    lenient, outcome = policy.replace(unknown_group="unadjusted"), policy.options.outcome
    unknown, unkeyed, first, answers = 0, 0, None, set[int]()
    for batch in scored.batches("Applying"):
        known = policy.known(batch.groups)
        if not first and not known.all():
            first = _describe_unknown(policy, scored, batch, int(np.argmin(known)))
            if policy.unknown_group == "error":
                raise InputError(
                    "{first} Correct the row, or fit with {@unknown_group:unadjusted}."
                )
        unknown += int(np.count_nonzero(~known))
        with silenced(UnknownGroupWarning):
            written = h = lenient.predict(batch.scores, batch.groups)
            columns = _spread("prediction", h, outcome) | (
                _reasons(lenient, batch) if explain else {}
            )
        if outcome.decides:
            written, drawn = _decisions(policy, h, batch)
            columns["decision"] = _by_name(written, outcome)
            unkeyed += drawn if batch.keys is None else 0
            answers |= {int(written.min()), int(written.max())}
        gap.add(batch, written)
        yield {**columns, "known_group": known}
    if unknown:
        warn(
            "{first} {count:,} such row(s) were left unadjusted, with {prefix}_known_group false.",
            count=unknown,
        )
    if unkeyed:
        warn(
            "{count:,} row(s) got a random decision, which may change from run to run. To make it "
            "repeatable, name a column of ids with {@keys}.",
            count=unkeyed,
        )
    if len(answers) == 1 and scored.rows.count >= _MANY_ROWS:
        warn(
            "Every row got the decision {answer}. The scores run from {extent[0]:.4g} to "
            "{extent[1]:.4g}; check that {@scores} names the right column, and that its scores are "
            "on the scale that the policy was fitted for ({@score_type:{kind}}).",
            answer=repr(outcome.names[min(answers)]) if _is_named(outcome) else min(answers),
            extent=scored.extent,
            kind=outcome.scale.name,
        )


def _decisions(policy: Policy, h: np.ndarray, batch: FileBatch) -> tuple[np.ndarray, int]:
    """Returns each row's decision, and how many of them were left to chance."""
    decided, drawn = before_the_draw(h)
    # Only those rows need their keys, which are slow to hand to Python.
    keys = None if batch.keys is None else batch.keys[drawn]
    decided[drawn] = decisions(h[drawn], keys, policy.decision_seed, policy.options.outcome)
    return decided, len(drawn)


def _reasons(policy: Policy, batch: FileBatch) -> dict[str, Any]:
    found, outcome = policy.explain(batch.scores, batch.groups, batch.keys), policy.options.outcome
    groups = policy.read_groups(batch.groups)
    columns = {
        "group": Coded(groups.codes, [group and group_label(group) for group in groups.levels]),
        "base": _by_name(found.base, outcome),
        "draw": found.draw,
    }
    for name, ends in (("ramp_start", found.ramp_start), ("ramp_end", found.ramp_end)):
        if ends is not None:
            # JSON has no infinity, so an end that no score reaches is written as an empty cell.
            columns |= _spread(name, np.where(np.isinf(ends), np.nan, ends), outcome)
    return columns


def _describe_unknown(policy: Policy, scored: ScoredFile, batch: FileBatch, row: int) -> Message:
    encoded = policy.read_groups({name: values[[row]] for name, values in batch.groups.items()})
    group = encoded.levels[encoded.codes[0]]
    return Message(
        "{at}: the group {problem}. The policy knows {groups!l}.",
        at=scored.rows.table.at(batch.start + row),
        problem=Message("{group!r} is not in the policy") if group else "is missing",
        groups=policy.groups,
    )
