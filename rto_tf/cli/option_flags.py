"""The flags that stand for the options of a fit. Unless given, an option has core's default."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, get_args

import click

from rto_tf.cli.flags import pairs
from rto_tf.core.criteria.table import CRITERIA
from rto_tf.core.data.scales import Favourable, ScoreType
from rto_tf.core.messages import InputError
from rto_tf.core.options import OPTION_NAMES, Options, UnknownGroup, options_among
from rto_tf.core.solvers.problem import RhoRule


def _number_or_word(value: str) -> float | str:
    try:
        return float(value)
    except ValueError:
        return value


_RANGE = {"type": (float, float), "metavar": "LOW HIGH"}
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "epsilon": ("The largest gap allowed between two groups.", {"type": float}),
    "criterion": ("What must be alike in all groups.", {"type": click.Choice(list(CRITERIA))}),
    "min_ratio": (
        "The least that the lowest rate may be, as a share of the highest. 0.8 is the four-fifths "
        "rule.",
        {"type": float},
    ),
    "level_up": ("Let nobody lose the favourable answer.", {"is_flag": True}),
    "within": (
        "A --group column whose values are strata: groups are compared only inside each.",
        {"multiple": True, "metavar": "COLUMN"},
    ),
    "rho": (
        "The common rate, or how to choose it.",
        {"type": _number_or_word, "metavar": f"[{'|'.join(get_args(RhoRule))}|NUMBER]"},
    ),
    "gamma": ("The width of the ramp on which decisions are random.", {"type": float}),
    "score_type": ("What the scores are.", {"type": click.Choice(get_args(ScoreType))}),
    "score_range": ("For points, the least and the greatest possible score.", _RANGE),
    "cutoff": (
        "The base model says yes above this probability (0.5 unless given), or these points.",
        {"type": float},
    ),
    "favourable": (
        "Which scores are good for a person; low for a risk score.",
        {"type": click.Choice(get_args(Favourable))},
    ),
    "output_range": ("For regression, the limits of a prediction; -inf or inf for none.", _RANGE),
    "bands": (
        "Put a column of numbers into bands, as in age=25,45. May be repeated.",
        {"multiple": True, "metavar": "COLUMN=EDGES"},
    ),
    "merge": (
        "Count one value as another, as in race=Asian:Other. May be repeated.",
        {"multiple": True, "metavar": "COLUMN=OLD:NEW"},
    ),
    "unknown_group": (
        "What a missing or unseen group gets.",
        {"type": click.Choice(get_args(UnknownGroup))},
    ),
    "decision_seed": ("Seeds the decisions of rows with a key.", {"type": int}),
    "metadata": (
        "A note of your own, as in model=v7. May be repeated.",
        {"multiple": True, "metavar": "NAME=TEXT"},
    ),
}
ALL = tuple(_FLAGS)


def declare(*names: str) -> Callable[[Any], Any]:
    """Returns a decorator that gives a command these flags."""

    def decorate(command: Any) -> Any:
        for name in reversed(names):
            (text, settings), default = _FLAGS[name], getattr(Options, name, None)
            text += "" if default is None or default is False else f"  [default: {default}]"
            command = click.option(f"--{name.replace('_', '-')}", help=text, **settings)(command)
        return command

    return decorate


def take(flags: dict[str, Any]) -> Options:
    """Removes these flags from a command's arguments, and returns the options that they give."""
    flags["regroup"] = regroup_of(flags.pop("bands", ()), flags.pop("merge", ()))
    flags["metadata"] = pairs(flags.get("metadata", ()), "--metadata", "NAME=TEXT")
    given = {name: flags.pop(name) for name in OPTION_NAMES if name in flags}
    return options_among({name: value for name, value in given.items() if value is not None})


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
