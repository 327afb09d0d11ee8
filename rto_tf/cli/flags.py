"""The arguments and flags that several commands share."""

from pathlib import Path

import click

from rto_tf.core.messages import InputError

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise InputError(
            "{name!r} is not a text encoding. Try a name such as cp1251, cp1250 or shift_jis.",
            name=name,
        ) from None
    return name


policy = click.argument(
    "policy_path", metavar="POLICY", type=click.Path(exists=True, path_type=Path)
)
file = click.argument("file", type=FILE)

score = click.option("--score", required=True, metavar="COLUMN", help="The model's scores.")
policy_groups = click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="COLUMN",
    help="A group column, if it is not named as in the policy. Repeat it for a cross.",
)
label = click.option("--label", metavar="COLUMN", help="The true outcomes.")
positive_label = click.option(
    "--positive-label", metavar="VALUE", help="The label that means yes, if labels are not 0 and 1."
)
weight = click.option("--weight", metavar="COLUMN", help="The rows' weights.")
decimal = click.option(
    "--decimal",
    type=click.Choice([".", ","]),
    help="The file's decimal mark. Needed only for a number such as 1,234.",
)
encoding = click.option(
    "--encoding",
    type=_text_encoding,
    metavar="NAME",
    help="The file's encoding, such as cp1251, if it is not Unicode or Windows-1252.",
)
sheet = click.option(
    "--sheet", metavar="NAME", help="The sheet to read, if several in a workbook have the columns."
)
case_sensitive = click.option(
    "--case-sensitive", is_flag=True, help="Accept groups that differ only by case as distinct."
)


def check_distinct(output: Path | None, flag: str, *inputs: Path | None) -> None:
    """Refuses to write over a file that the command reads."""
    if output and output.exists() and any(path and output.samefile(path) for path in inputs):
        raise InputError(
            "{flag} {file} would replace an input of this command. Name a new file.",
            flag=flag,
            file=output,
        )
