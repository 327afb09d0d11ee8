"""How `measure` and `audit` end: the figures, the report, and the verdict as an exit code."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from rto_tf.base import files
from rto_tf.base.messages import InputError
from rto_tf.cli import flags
from rto_tf.cli.wording import in_flags
from rto_tf.policy.options import Note, read_metadata
from rto_tf.review.audit_result import Audit
from rto_tf.review.compare_result import Changes
from rto_tf.review.frontier_result import Frontier
from rto_tf.review.measurement import Measurement
from rto_tf.review.periods import Log
from rto_tf.review.verdict import MIN_COMPARED_SHARE, Verdict, verdict_text

max_gap = click.option(
    "--max-gap", type=float, help="Exit with 1 if the gap's upper bound is over this."
)
min_ratio = click.option(
    "--min-ratio",
    type=float,
    help="Exit with 1 if the impact ratio's lower bound is under this, such as 0.8.",
)
min_compared_share = click.option(
    "--min-compared-share",
    type=float,
    default=MIN_COMPARED_SHARE,
    show_default=True,
    help="No limit is met if less of the rows than this is in groups that are compared.",
)
person = click.option(
    "--key",
    "person",
    metavar="COLUMN",
    help="Each row's person, where one may have several rows. Bounds then count people.",
)

reference = click.option(
    "--reference",
    multiple=True,
    metavar="[COLUMN=]VALUE",
    help="The group that the others are compared with. Repeat it for several columns.",
)


def output_flags(command: Any) -> Any:
    """Gives a command the flags of `Output`."""
    command = flags.declare("metadata")(flags.as_json(command))
    command = click.option("--title", metavar="TEXT", help="The report's title.")(command)
    html = click.option("--html", type=flags.NEW_FILE, help="Write the report to this file.")
    return html(command)


@dataclasses.dataclass(frozen=True)
class Output:
    """The flags that say what to print and to write."""

    html: Path | None
    title: str | None
    metadata: Mapping[str, Note]
    as_json: bool

    @classmethod
    def take(cls, given: dict[str, Any]) -> "Output":
        """Removes these flags from a command's arguments, and returns them."""
        notes = read_metadata(flags.pairs(given.pop("metadata"), "--metadata", "NAME=TEXT"))
        output = cls(given.pop("html"), given.pop("title"), notes, given.pop("as_json"))
        if (output.title or notes) and not output.html:
            raise InputError("{@title} and {@metadata} go into the report, so pass {@html} too.")
        return output

    def finish(
        self,
        result: Audit | Measurement | Log | Changes,
        verdict: Verdict,
        data_name: str,
        frontier: Frontier | None = None,
        **more: Any,
    ) -> None:
        """Writes and prints the result, and exits with 1 if a limit is not met.

        `more` is for the report's `Cover`.
        """
        if self.html:
            # Matplotlib takes a second to load.
            from rto_tf.report.page import Cover, page_of

            cover = Cover(self.title, self.metadata, data_name, verdict, **more)
            files.write_bytes(self.html, page_of(result, cover, frontier).encode())
        if self.as_json:
            fields = {
                "verdict": verdict.to_dict(in_flags) if verdict.limits else None,
                "objections": list(map(in_flags, verdict.objections)),
            }
            click.echo(json.dumps({**result.to_dict(), **fields}, indent=2))
        else:
            click.echo(result)
        if self.html:
            click.echo(f"Wrote {self.html}.", err=True)
        if verdict.limits:
            click.echo(verdict_text(verdict, in_flags), err=True)
        if not verdict:
            raise click.exceptions.Exit(1)
