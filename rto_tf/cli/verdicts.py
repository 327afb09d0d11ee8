"""How a review ends: its figures, its report, and its verdict as an exit code."""

import dataclasses
import hashlib
import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from rto_tf.base import files
from rto_tf.base.messages import InputError, listing
from rto_tf.cli import flags
from rto_tf.cli.flags import in_flags
from rto_tf.cli.names import yes_or_no
from rto_tf.cli.roles import ColumnFlags, Roles
from rto_tf.cli.scored import ScoredFile
from rto_tf.policy.options import Note, read_metadata
from rto_tf.review.audit_result import Audit
from rto_tf.review.compare_result import Changes
from rto_tf.review.frontier_result import Frontier
from rto_tf.review.measurement import Measurement
from rto_tf.review.periods import Log
from rto_tf.review.verdict import Verdict, verdict_text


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


_ARGUMENTS = "rto_tf.arguments"


class Recorded(click.Command):
    """A command that keeps its arguments as they were typed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS] = [self.name, *args]
        return super().parse_args(ctx, args)


def command_line(*more: str) -> str | None:
    """Returns the running command for a POSIX shell, with `more` flags, if it is `Recorded`."""
    name, *arguments = click.get_current_context().meta.get(_ARGUMENTS, [None])
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return name and shlex.join(["rto-tf", name, *arguments[:end], *more, *arguments[end:]])


def file_in_words(path: Path) -> str:
    """Returns a file's name, size and SHA-256. That reads all of it."""
    if not path.is_file():
        return f"{path.name}, a pipe, whose size and SHA-256 are not known"
    digest, size = hashlib.sha256(), 0
    with path.open("rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
            size += len(block)
    return f"{path.name}, {size:,} bytes, SHA-256 {digest.hexdigest()}"


def evidence_of(
    path: Path, scored: ScoredFile, roles: Roles, reading: ColumnFlags, weightless: int
) -> dict[str, str]:
    """Returns the report's facts on a file, of whose rows `weightless` have a weight of 0."""
    rows = scored.rows
    columns = (f"{column.name} ({column.flag.removeprefix('--')})" for column in roles.columns)
    facts = {"File": file_in_words(path), "Columns": ", ".join(columns)}
    if roles.count:
        facts["Counts"] = (
            f"The file has {rows.count:,} rows of counts. In every figure, each person that they "
            "count is one row."
        )
    facts |= _answers(scored, roles, reading)
    if weightless:
        facts["Left out for a weight of 0"] = f"{weightless:,} rows"
    return facts


def print_answers(scored: ScoredFile, roles: Roles, reading: ColumnFlags) -> None:
    """Says what counts as a no where, beside several yeses, any other value does."""
    several = {"Decisions": reading.positive_decision[1:], "Labels": reading.positive_label[1:]}
    for title, text in _answers(scored, roles, reading) if any(several.values()) else ():
        if several[title]:
            click.echo(f"{title}. {text}", err=True)


def _answers(scored: ScoredFile, roles: Roles, reading: ColumnFlags) -> Iterator[tuple[str, str]]:
    """Yields which values of the decisions and of the labels count as 1, and which as 0."""
    rows, outcome = scored.rows, scored.options.outcome
    for title, column, positives in (
        ("Decisions", None if outcome.several else roles.outcomes[0], reading.positive_decision),
        ("Labels", None if outcome.unordered else roles.label, reading.positive_label),
    ):
        if column and column.kind == "name":
            pairs = list(zip(rows.names[column], yes_or_no(rows, column, positives), strict=True))
            yeses, noes = (sorted({n.value for n, own in pairs if own == k}) for k in (1, 0))
            yes, no = (
                listing(values, most=20) if values else "nothing" for values in (yeses, noes)
            )
            yield title, f"Counted as a yes: {yes}. Counted as a no: {no}."
