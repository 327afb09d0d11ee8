"""`rto-tf fit`."""

import dataclasses
from pathlib import Path
from typing import Any, get_args

import click

from rto_tf.cli import flags
from rto_tf.cli.scored import Reading, open_scored
from rto_tf.core import options as declared
from rto_tf.core.data.scales import ScoreType
from rto_tf.core.fitting import warn_if_coarse
from rto_tf.core.messages import Message, warn
from rto_tf.core.solvers.problem import RhoRule
from rto_tf.fitting import fit_sample

_DEFAULT = declared.Options()


def _number_or_word(value: str) -> float | str:
    try:
        return float(value)
    except ValueError:
        return value


def _option(name: str, help: str, **settings: Any) -> Any:
    """Returns the flag of an option. It passes nothing unless given, so the default is core's."""
    default = getattr(_DEFAULT, name)
    shown = "" if default is None else f"  [default: {default}]"
    return click.option(f"--{name.replace('_', '-')}", help=help + shown, **settings)


@click.command()
@flags.file
@flags.score
@click.option(
    "--group",
    "groups",
    multiple=True,
    required=True,
    metavar="COLUMN",
    help="The protected attribute. Repeat it for a cross.",
)
@flags.label
@flags.positive_label
@flags.weight
@click.option("-o", "--output", required=True, type=flags.NEW_FILE, help="The policy to write.")
@_option("epsilon", "The largest gap allowed between two groups' rates.", type=float)
@_option("gamma", "The width of the ramp on which decisions are random.", type=float)
@_option(
    "rho",
    "The common rate, or how to choose it.",
    type=_number_or_word,
    metavar=f"[{'|'.join(get_args(RhoRule))}|NUMBER]",
)
@_option("score_type", "What the scores are.", type=click.Choice(get_args(ScoreType)))
@_option("cutoff", "The probability above which the base model says yes.", type=float)
@_option(
    "output_range",
    "For regression, the limits of a prediction; -inf or inf for none.",
    type=(float, float),
    metavar="LOW HIGH",
)
@_option(
    "unknown_group",
    "What a missing or unseen group gets.",
    type=click.Choice(get_args(declared.UnknownGroup)),
)
@_option("decision_seed", "Seeds the decisions of rows with a key.", type=int)
@click.option(
    "--solver",
    type=click.Choice(get_args(declared.Solver)),
    help="Exact unless given; sgd loads TensorFlow.",
)
@click.option("--seed", type=int, help="Seeds the sgd solver.")
@flags.decimal
@flags.encoding
@flags.sheet
@flags.case_sensitive
def fit(file: Path, output: Path, **given: Any) -> None:
    """Fit a policy to the scores in FILE.

    Use rows that the model was not trained on. Labels are needed only for --rho labels.

    \b
    Example:
      rto-tf fit scores.csv --score score --group sex --epsilon 0.02 -o policy.json
    """
    reading = Reading.take(given)
    given = {name: value for name, value in given.items() if value is not None}
    options = declared.options_among(given)
    flags.check_distinct(output, "-o", file)
    with open_scored(file, reading, options) as scored:
        if where := scored.first_without_group():
            warn("{at}: the first row with no group.", at=where)
        sample, count, dtypes = scored.sample(), scored.rows.count, scored.feature_dtypes
    policy = fit_sample(sample, options, given.get("solver", "exact"), given.get("seed", 0))
    if sample.bucketing is not None:
        warn_if_coarse(sample, policy, Message("Merge small groups, or pass a larger {@gamma}."))
    policy = dataclasses.replace(policy, feature_dtypes=dtypes)
    policy.save(output)
    click.echo(policy)
    click.echo(f"Read {count:,} rows and wrote {output}.", err=True)
