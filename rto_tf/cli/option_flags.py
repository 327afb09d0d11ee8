"""The flags that stand for the options of a fit. One that is not given keeps its default."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import click
import numpy as np

from rto_tf.base.messages import InputError
from rto_tf.cli.flags import pairs
from rto_tf.cli.roles import check_score_count
from rto_tf.policy.options import DECLARATIONS, Declaration, Form, Options, options_among


def _number_or_word(value: str) -> float | str:
    try:
        return float(value)
    except ValueError:
        return value


_SETTINGS: dict[Form, dict[str, Any]] = {
    "number": {"type": float},
    "seed": {"type": int},
    "flag": {"is_flag": True},
    "range": {"type": (float, float), "metavar": "LOW HIGH"},
    "list": {"multiple": True},
    "mapping": {"multiple": True},
}
# The option `regroup` has two flags.
_FLAGS = {
    **{name: declared for name, declared in DECLARATIONS.items() if name != "regroup"},
    "bands": Declaration(
        "list", "Put a column of numbers into bands, as in age=25,45.", metavar="COLUMN=EDGES"
    ),
    "merge": Declaration(
        "list", "Count one value as another, as in race=Asian:Other.", metavar="COLUMN=OLD:NEW"
    ),
}
ALL = tuple(_FLAGS)


def declare(*names: str) -> Callable[[Any], Any]:
    """Returns a decorator that gives a command these flags."""

    def decorate(command: Any) -> Any:
        for name in reversed(names):
            command = _flag(name, _FLAGS[name])(command)
        return command

    return decorate


def _flag(name: str, declared: Declaration) -> Callable[[Any], Any]:
    settings = {"metavar": declared.metavar, **_SETTINGS.get(declared.form, {})}
    if declared.form == "word":
        settings["type"] = click.Choice(declared.words)
    elif declared.form == "word or number":
        settings |= {"type": _number_or_word, "metavar": f"[{'|'.join(declared.words)}|NUMBER]"}
    if declared.several:
        settings["multiple"] = True
    text = declared.summary + " May be repeated." * settings.get("multiple", False)
    if isinstance(default := getattr(Options, name, None), str) or type(default) in (int, float):
        text += f"  [default: {default}]"
    return click.option(
        f"--{(declared.flag or name).replace('_', '-')}", name, help=text, **settings
    )


def take(flags: dict[str, Any]) -> Options:
    """Removes these flags from a command's arguments, and returns the options that they give."""
    given = {name: flags.pop(name) for name in DECLARATIONS if name in flags}
    given = {name: value for name, value in given.items() if value not in (None, ())}
    for name in given:
        if DECLARATIONS[name].form == "mapping":
            given[name] = pairs(given[name], f"--{name}", "NAME=TEXT")
        elif DECLARATIONS[name].several and np.shape(given[name]) == (1,):
            (given[name],) = given[name]
    regroup = regroup_of(flags.pop("bands", ()), flags.pop("merge", ()))
    options = options_among({**given, "regroup": regroup})
    if flags.get("decision"):
        return options
    check_score_count(flags.get("score", ()), options)
    return options.with_count(len(flags.get("score", ())))


def regroup_of(bands: Iterable[str], merges: Iterable[str]) -> dict[str, Any]:
    """Returns the option `regroup` that --bands and --merge describe."""
    banded = {
        column: [_number_or_word(edge) for edge in edges.split(",")]
        for column, edges in pairs(bands, "--bands", "COLUMN=EDGES").items()
    }
    merged: dict[str, dict[str, str]] = defaultdict(dict)
    for merge in merges:
        column, _, names = merge.partition("=")
        old, _, new = map(str.strip, names.rpartition(":"))
        if not (old and new) or column in banded or merged[column].setdefault(old, new) != new:
            raise InputError(
                "--merge takes COLUMN=OLD:NEW, such as race=Asian:Other, once for each old value "
                "and for no column that has --bands; got {merge!r}.",
                merge=merge,
            )
    return {**banded, **merged}
