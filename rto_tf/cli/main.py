"""The entry point. It imports a command only to run it, so `--help` starts at once."""

import importlib
import os
import sys
import warnings
from typing import Any

import click

from rto_tf.cli.wording import in_flags

COMMANDS = {
    "fit": "Fit a policy to a file of scores.",
    "apply": "Add a policy's predictions and decisions to a file.",
    "audit": "Measure the gap and its cost; check limits; write the report.",
    "export": "Append a policy to a SavedModel.",
    "show": "Print a policy in the model's own score units.",
}


class _Failure(click.ClickException):
    # 1 is kept for an audit that finds a breach.
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(importlib.import_module(f"rto_tf.cli.{cmd_name}"), cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise
            except ValueError as error:
                raise _Failure(in_flags(error)) from None
            except OSError as error:
                where = f"{error.filename}: " if error.filename else ""
                raise _Failure(f"{where}{error.strerror or error}") from None
            except KeyboardInterrupt:
                click.echo("\nInterrupted.", err=True)
                ctx.exit(130)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {in_flags(message)}", err=True)


@click.group("rto-tf", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rto-tf")
def main() -> None:
    """Bring a model's scores within epsilon of statistical parity, without retraining.

    Files may be CSV, TSV, JSON Lines or Parquet, gzipped or not, and of any size.
    """
    # TensorFlow's start-up log would bury the command's own messages.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # A name that the terminal's encoding lacks must not cost the user the result.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
