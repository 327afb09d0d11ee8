"""`rto-tf export`."""

from pathlib import Path
from typing import Any

import click

import rto_tf
from rto_tf.cli import flags
from rto_tf.core.messages import InputError
from rto_tf.core.policy import Policy


@click.command()
@flags.policy
@click.argument("source", metavar="SAVED_MODEL", type=click.Path(file_okay=False))
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False),
    help="A new folder; for TF Serving, one named by a version number.",
)
@click.option(
    "--group",
    "group_features",
    multiple=True,
    metavar="FEATURE",
    help="A group's feature in requests, if it is not named as in the policy. Repeat for a cross.",
)
@click.option(
    "--key", "key_feature", metavar="FEATURE", help="An id that makes a decision repeatable."
)
@click.option(
    "--feature-dtype",
    multiple=True,
    metavar="FEATURE=TYPE",
    help="The type of a feature that the model does not read itself. May be repeated.",
)
@click.option(
    "--score-output",
    multiple=True,
    metavar="[SIGNATURE=]OUTPUT",
    help="The output that holds the score, where several could.",
)
@click.option(
    "--signature",
    "signatures",
    multiple=True,
    metavar="NAME",
    help="A signature to wrap besides serving_default. May be repeated.",
)
@click.option(
    "--mode",
    metavar="[add|replace]",
    help="Add outputs (unless given), or write the result into the score output.",
)
def export(
    policy_path: Path,
    source: str,
    output: str,
    feature_dtype: tuple[str, ...],
    score_output: tuple[str, ...],
    **given: Any,
) -> None:
    """Write a copy of SAVED_MODEL that applies POLICY to its scores.

    The copy is checked against the policy before it appears, and nothing is overwritten.

    \b
    Example:
      rto-tf export policy.json saved_model --key customer_id -o serving/1
    """
    policy = Policy.load(policy_path)
    given["feature_dtypes"] = _pairs(feature_dtype, "--feature-dtype", "FEATURE=TYPE")
    if len(score_output) == 1 and "=" not in score_output[0]:
        given["score_output"] = score_output[0]
    else:
        given["score_output"] = _pairs(score_output, "--score-output", "SIGNATURE=OUTPUT")
    given = {name: value for name, value in given.items() if value}
    rto_tf.append_to_saved_model(source, output, policy, **given)
    click.echo(f"Wrote {output}.", err=True)


def _pairs(values: tuple[str, ...], flag: str, form: str) -> dict[str, str]:
    pairs = {}
    for value in values:
        name, _, setting = value.rpartition("=")
        if not name or not setting or name in pairs:
            raise InputError(
                "{flag} takes {form}, with each name once; got {value!r}.",
                flag=flag,
                form=form,
                value=value,
            )
        pairs[name] = setting
    return pairs
