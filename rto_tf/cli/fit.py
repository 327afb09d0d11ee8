"""`rto-tf fit`."""

from pathlib import Path
from typing import Any, get_args

import click

from rto_tf.base.messages import Message, warn
from rto_tf.cli import flags
from rto_tf.cli.roles import ColumnFlags
from rto_tf.cli.scored import open_scored
from rto_tf.fitting import fit_sample
from rto_tf.policy.fitter import warn_if_coarse
from rto_tf.policy.options import Solver, check_solver


@click.command()
@flags.file
@flags.score
@flags.groups
@flags.label
@flags.positive_label
@flags.weight
@flags.person
@click.option("-o", "--output", required=True, type=flags.NEW_FILE, help="The policy to write.")
@flags.declare(*flags.ALL)
@click.option(
    "--solver",
    type=click.Choice(get_args(Solver)),
    default="exact",
    help="Exact unless given; sgd loads TensorFlow.",
)
@click.option("--seed", type=int, default=0, help="Seeds the sgd solver.")
@flags.of_files
def fit(file: Path, output: Path, solver: Solver, seed: int, **given: Any) -> None:
    """Fit a policy to the scores in FILE.

    Use rows that the model was not trained on. Labels are needed only for --rho labels and for the
    criteria that compare error rates.

    \b
    Example:
      rto-tf fit scores.csv --score score --group sex --epsilon 0.02 -o policy.json
    """
    options = flags.take(given)
    reading = ColumnFlags.take(given, labels_may_lack=not options.fits_on_labels)
    check_solver(solver, options)
    flags.check_distinct(output, "-o", file)
    with open_scored(file, reading, options) as scored:
        if where := scored.first_without_group():
            warn("{at}: the first row with no group.", at=where)
        sample = scored.sample_to_fit()
        count = scored.rows.count
        dtypes = scored.feature_dtypes
    policy = fit_sample(sample, options, solver, seed)
    if sample.bucketing is not None:
        warn_if_coarse(sample, policy, Message("Merge small groups, or pass a larger {@gamma}."))
    policy = policy.replace(feature_dtypes=dtypes)
    policy.save(output)
    click.echo(policy)
    click.echo(f"Read {count:,} rows and wrote {output}.", err=True)
