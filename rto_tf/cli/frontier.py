"""`rto-tf frontier`."""

import json
from pathlib import Path
from typing import Any

import click

from rto_tf.base.messages import InputError
from rto_tf.cli import flags
from rto_tf.cli.roles import ColumnFlags
from rto_tf.cli.scored import open_scored
from rto_tf.data.sample import Sample
from rto_tf.policy.options import FRONTIER_VARIES
from rto_tf.policy.policy import Policy
from rto_tf.review.frontier import frontier_of


@click.command()
@flags.file
@flags.score
@flags.groups
@flags.label
@flags.positive_label
@flags.weight
@click.option("--test", type=flags.FILE, help="Other rows, on which each fit is measured.")
@click.option("--folds", type=int, help="With no --test, cross-validate over this many folds.")
@click.option(
    "--epsilon",
    "epsilons",
    type=float,
    multiple=True,
    help="A gap to try. May be repeated. Unless given, round values up to the model's own gap.",
)
@flags.declare(
    *(name for name in flags.ALL if name not in FRONTIER_VARIES or name == "outcome_names")
)
@flags.confidence
@click.option("--seed", type=int, default=0, help="Seeds the folds, or the bands.")
@flags.as_json
@flags.of_files
def frontier(
    file: Path, test: Path | None, epsilons: tuple[float, ...], as_json: bool, **given: Any
) -> None:
    """Show what each value of epsilon would cost on the scores in FILE.

    \b
    Example:
      rto-tf frontier scores.csv --score score --group sex --label y --folds 5
    """
    options, reading = flags.take(given), ColumnFlags.take(given)
    if test and test.samefile(file):
        raise InputError("{@test} is FILE itself, so it is not held out. Use {@folds} instead.")

    def read_test(policy: Policy) -> Sample:
        assert test is not None
        with open_scored(test, reading, options, policy) as held_out:
            return held_out.audited(policy).sample()

    with open_scored(file, reading, options) as scored:
        sample = scored.sample_to_fit()
    given["labels_stated"] = bool(reading.positive_label)
    found = frontier_of(sample, options, epsilons or None, read_test if test else None, **given)
    click.echo(json.dumps(found.to_dict(), indent=2) if as_json else found)
