"""`rto-tf show`."""

from pathlib import Path

import click

from rto_tf.base.messages import listing
from rto_tf.cli import flags
from rto_tf.policy.attachments import Attachment, attachments_in
from rto_tf.policy.policy import Policy


@click.command()
@flags.policy
@flags.prefix
@click.option("--json", "as_json", is_flag=True, help="Print the policy file instead.")
def show(policy_path: Path, prefix: str | None, as_json: bool) -> None:
    """Print POLICY, which is a policy file or a SavedModel that rto-tf exported."""
    attached = attachments_in(policy_path) if policy_path.is_dir() else []
    if len(attached) > 1 and prefix is None and not as_json:
        texts = (f"{_heading(each)}\n{policy.describe(most=None)}" for each, policy in attached)
        click.echo("\n\n".join(texts))
    else:
        policy = Policy.load(policy_path, prefix)
        click.echo(policy.to_json().rstrip().encode() if as_json else policy.describe(most=None))


def _heading(attachment: Attachment) -> str:
    column = "" if attachment.column is None else f"column {attachment.column} of "
    return f"Prefix {attachment.prefix}, on {column}the output {listing(attachment.outputs)}:"
