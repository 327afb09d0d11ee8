"""Errors and warnings. Each keeps its facts as fields, and each surface words them for its users.

A message is a `str.format` template that reads like an f-string: a name in it stands for the
keyword argument of that name, or else for the caller's local variable.

    raise InputError("{name!a} must be 0 or more; got {value!r}.")

Unlike an f-string it keeps those values apart from the words. So a user's text is never taken for
markup, and code can read `error.fields["value"]`. Besides the usual syntax, a template may hold:

    {value!r}            the value's repr, cut to a readable length
    {values!l}           the first few of a list, and a count of the rest ({values!L}: up to 30)
    {@epsilon}           an argument: `epsilon` in Python, --epsilon on the command line
    {@epsilon=}          an argument before its value: epsilon=, or --epsilon and a space
    {@rho:labels}        an argument with a word for its value: rho="labels", or --rho labels
    {name!a}, {name!A}   as {@epsilon} and {@epsilon=}, for the argument that a field names

A field may itself be a message, an error that holds one, or a `Setting`.
"""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import re
import reprlib
import string
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from rto_tf.base.types import Bools

T = TypeVar("T")

_OUR_PACKAGES = ("rto_tf.", "tfx_components.")

# Each thread has its own, whereas the filters of `warnings` belong to the whole process.
_SILENCED = contextvars.ContextVar[tuple[type, ...]]("silenced", default=())
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80


@dataclasses.dataclass(frozen=True)
class Setting:
    """An argument with a whole value, such as a list or a dict, for a user to copy."""

    name: str
    value: Any


class Wording(string.Formatter):
    """Words messages for a Python user. Another surface overrides how an argument is written."""

    def argument(self, name: str) -> str:
        """Returns an argument's name."""
        return f"`{name}`"

    def setting(self, name: str, word: str = "") -> str:
        """Returns an argument set to a word; with no word, what goes before its value."""
        return f'{name}="{word}"' if word else f"{name}="

    def assignment(self, name: str, value: Any) -> str:
        """Returns a `Setting`."""
        return f"{self.setting(name)}{value!r}"

    def get_value(self, key: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return _Argument(key[1:]) if key.startswith("@") else kwargs[key]

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if conversion in ("a", "A"):
            return _Argument(f"{value}=" if conversion == "A" else value)
        if conversion in ("l", "L"):
            return listing(list(value), most=8 if conversion == "l" else 30) or "none"
        return shown(value) if conversion == "r" else value

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, Setting):
            return self.assignment(value.name, value.value)
        if not isinstance(value, _Argument):
            return format(self.text_of(value) if _has_message(value) else value, format_spec)
        if format_spec or value.endswith("="):
            return self.setting(value.rstrip("="), format_spec)
        return self.argument(str(value))

    def text_of(self, source: Any) -> str:
        """Returns a message, or an error or a warning of any kind, in this wording."""
        message = source.message if isinstance(source, _Holder) else source
        if not isinstance(message, Message):
            return str(message)
        return self.vformat(message.template, (), message.fields)


class _Argument(str):
    """The name of an argument, on its way through a `Wording`."""


class Message:
    """A template and its fields. `str` words it for Python."""

    def __init__(self, template: str, /, **fields: Any) -> None:
        self.template = template
        self.fields = fields
        if absent := field_names(template) - fields.keys():
            variables = _caller().f_locals
            self.fields |= {name: variables[name] for name in sorted(absent)}

    @property
    def arguments(self) -> list[str]:
        """The arguments that it names, in order."""
        wording = _ArgumentsNamed()
        wording.text_of(self)
        return list(dict.fromkeys(wording.names))

    def __str__(self) -> str:
        return Wording().text_of(self)

    def __repr__(self) -> str:
        return repr(str(self))


class _ArgumentsNamed(Wording):
    def __init__(self) -> None:
        self.names: list[str] = []

    def argument(self, name: str) -> str:
        self.names.append(name)
        return name

    def setting(self, name: str, word: str = "") -> str:
        return self.argument(name)


@functools.lru_cache(maxsize=2048)
def field_names(template: str) -> frozenset[str]:
    """Returns the names whose values a template needs."""
    names: set[str] = set()
    for _, field, format_spec, _ in string.Formatter().parse(template):
        if field and not field.startswith("@"):
            names.add(re.split(r"[.\[]", field)[0])
        names |= field_names(format_spec) if format_spec else set()
    return frozenset(names)


def _caller() -> FrameType:
    """Returns the frame that called into this module."""
    frame = sys._getframe()
    while frame.f_globals is globals() and frame.f_back is not None:
        frame = frame.f_back
    return frame


class _Holder(Exception):
    """An error or a warning that holds a message.

    Attributes:
        fields: The values that the message shows, by name.
        arguments: The arguments that it names, in order.
    """

    def __init__(self, template: "str | Message", /, **fields: Any) -> None:
        if isinstance(template, Message):
            self.message = template
        elif fields or _caller().f_globals.get("__name__", "").startswith(_OUR_PACKAGES):
            self.message = Message(template, **fields)
        else:
            # Keras and Beam rebuild an error from its text, which is then no template.
            self.message = Message("{text}", text=template)
        self.fields = self.message.fields
        super().__init__(str(self.message))

    @property
    def arguments(self) -> list[str]:
        return self.message.arguments

    def __reduce__(self) -> tuple[Any, ...]:
        # A field may be a tensor or a graph, which cannot go from one process to another.
        return type(self), (Message("{text}", text=str(self)),)


class InputError(_Holder, ValueError):
    """Input that cannot be used. The message names the argument, the value and the remedy."""


class RTOWarning(_Holder, UserWarning):
    """The category of every warning that rto-tf gives.

    >>> import warnings
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always", rto_tf.RTOWarning)
    ...     policy = rto_tf.fit([0.2, 0.4, 0.6, 0.8], ["a", "a", "b", "b"])
    >>> str(caught[0].message)[:36]
    'Groups with under 100 effective rows'
    """


def warn(template: str | Message | RTOWarning, /, **fields: Any) -> None:
    """Warns at the line that called into this package."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("rto_tf."):
        frame = frame.f_back
        level = level + 1
    warning = template if isinstance(template, RTOWarning) else RTOWarning(template, **fields)
    if not isinstance(warning, _SILENCED.get()):
        warnings.warn(warning, stacklevel=level)


@contextlib.contextmanager
def silenced(category: type[RTOWarning] = RTOWarning) -> Iterator[None]:
    """Drops our own warnings of one category, for work whose faults are reported another way."""
    token = _SILENCED.set((*_SILENCED.get(), category))
    try:
        yield
    finally:
        _SILENCED.reset(token)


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


def _has_message(value: Any) -> bool:
    return isinstance(value, Message | _Holder)
