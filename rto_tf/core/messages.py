"""The wording that errors and warnings share."""

import inspect
import reprlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from rto_tf.core.types import Bools

T = TypeVar("T")

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80


def shown(value: Any) -> str:
    """Returns a value as an error quotes it: its repr, cut to a readable length."""
    return _SHORT.repr(value.item() if isinstance(value, np.generic) else value)


def listing(items: Sequence[T], describe: Callable[[T], str] = shown, most: int = 8) -> str:
    """Returns the first few items, and a count of the rest."""
    head = ", ".join(describe(item) for item in items[:most])
    return head if len(items) <= most else f"{head} and {len(items) - most:,} more"


def offenders(values: np.ndarray, bad: Bools) -> str:
    """Returns, for example, "412 of 9,769 do not (first: row 7, value -2.31)"."""
    row = int(np.argmax(bad))
    count = int(np.count_nonzero(bad))
    verb = "does" if count == 1 else "do"
    return f"{count:,} of {len(bad):,} {verb} not (first: row {row}, value {shown(values[row])})"


def warn(message: str) -> None:
    """Warns at the line that called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("rto_tf."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
