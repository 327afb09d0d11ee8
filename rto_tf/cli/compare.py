"""`rto-tf compare`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from rto_tf.base.checks import check_confidence
from rto_tf.base.messages import InputError
from rto_tf.cli import flags, verdicts
from rto_tf.cli.names import check_keys
from rto_tf.cli.roles import ColumnFlags, Roles
from rto_tf.cli.scored import ScoredFile, open_scored
from rto_tf.data.rows import Rows
from rto_tf.policy.policy import Policy
from rto_tf.review.compare import (
    CompareAccumulator,
    check_comparable,
    read_sides,
)
from rto_tf.review.judge import judge
from rto_tf.review.verdict import check_limits

_POLICY = click.Path(exists=True, path_type=Path)


@click.command()
@click.argument("old_path", metavar="OLD", type=_POLICY)
@click.argument("new_path", metavar="NEW", type=_POLICY)
@flags.file
@click.option(
    "--score",
    multiple=True,
    required=True,
    metavar="COLUMN",
    help="The scores that OLD is given. For classes, repeat it for each class.",
)
@click.option(
    "--new-score",
    multiple=True,
    metavar="COLUMN",
    help="Those that NEW is given, if the model was retrained.",
)
@flags.policy_groups
@click.option("--key", metavar="COLUMN", help="The id that fixes a row's draw, for exact counts.")
@flags.weight
@flags.confidence
@click.option(
    "--max-changed-share",
    type=float,
    help="Exit with 1 if more than this share of the rows, such as 0.05, may get another answer.",
)
@flags.min_compared_share
@verdicts.output_flags
@click.option(
    "--prefix", metavar="NAME", help="Which policy, if OLD or NEW is a model that has several."
)
@flags.of_files
def compare(
    old_path: Path, new_path: Path, file: Path, new_score: tuple[str, ...], **given: Any
) -> None:
    """Show who in FILE gets another answer under the policy NEW than under OLD.

    The exit code is 1 if --max-changed-share is breached or undecided, and 2 for bad input.

    \b
    Example:
      rto-tf compare old.json new.json rows.csv --score v1 --new-score v2 --key id
    """
    old, new = (flags.policy_for_prefix(path, given["prefix"]) for path in (old_path, new_path))
    check_comparable(old, new, bool(new_score))
    # A key is a person too, so all of its rows come in one batch.
    output, reading = verdicts.Output.take(given), ColumnFlags.take(given, person=given["key"])
    limits = {name: given[name] for name in ("max_changed_share", "min_compared_share")}
    check_limits(new.options, **limits)
    check_confidence(given["confidence"])
    flags.check_distinct(output.html, "--html", file, old_path, new_path)
    if {*old.group_features} != {*new.group_features}:
        reading = _with_groups_of_both(reading, old, new)
    rescored = dataclasses.replace(reading, score=new_score or reading.score)

    # Each policy reads the file as `apply` would: its own columns, bands and spellings.
    with (
        open_scored(file, reading, old.options, old, streams=True) as before,
        open_scored(file, rescored, new.options, new, streams=True) as after,
    ):
        after.require_rows()
        if key := Roles.of(rescored, new.options, new).key:
            check_keys(after.rows, key)
        accumulator = CompareAccumulator(old, new)
        for sides in _sides(old, new, before, after):
            accumulator.add(*sides)
    changes = accumulator.result(given["confidence"], has_new_scores=bool(new_score))
    output.finish(changes, judge(changes, **limits), reading.name_of(file))


def _with_groups_of_both(reading: ColumnFlags, old: Policy, new: Policy) -> ColumnFlags:
    """A policy that does not name its group column takes the other's."""
    if not (old.group_features and new.group_features):
        named = reading.groups or old.group_features or new.group_features
        return dataclasses.replace(reading, groups=named)
    if reading.groups:
        raise InputError(
            "OLD's groups are by {old!l} and NEW's by {new!l}, so {@groups} cannot stand for both. "
            "Leave it out, and give the file's columns those names.",
            old=old.group_features,
            new=new.group_features,
        )
    return reading


def _sides(
    old: Policy, new: Policy, before: ScoredFile, after: ScoredFile
) -> Iterator[tuple[Rows, Rows]]:
    for was, now in zip(before.batches("Reading"), after.batches("Comparing"), strict=True):
        groups = old.read_groups(was.groups), new.read_groups(now.groups)
        yield read_sides(old, new, was.scores, groups, now.keys, now.scores, now.weights)
