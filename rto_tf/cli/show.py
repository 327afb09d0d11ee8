"""`rto-tf show`."""

from pathlib import Path

import click

from rto_tf.cli import flags
from rto_tf.core.policy import Policy


@click.command()
@flags.policy
@click.option("--json", "as_json", is_flag=True, help="Print the policy file instead.")
def show(policy_path: Path, as_json: bool) -> None:
    """Print POLICY, which is a policy file or a SavedModel that rto-tf exported."""
    policy = Policy.load(policy_path)
    click.echo(policy.to_json().rstrip().encode() if as_json else policy.describe(most=None))
