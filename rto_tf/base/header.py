"""What the stored formats share: a JSON header with a version, and one way to fail."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from rto_tf.base.messages import InputError, Wording


class NewerFormatError(InputError):
    """A file that a later release wrote."""


class _InFields(Wording):
    """What is an argument to a caller is a field in a file."""

    def argument(self, name: str) -> str:
        return f'"{name}"'


def read_header(text: str | bytes, kind: str, version: int) -> dict[str, Any]:
    """Parses a JSON object that declares itself of this `kind`, in a version up to `version`."""
    if isinstance(text, str):
        text = text.removeprefix("\ufeff")
    header = json.loads(text, object_pairs_hook=_without_repeats)
    if not isinstance(header, dict) or header.get("format") != kind:
        raise InputError('its "format" is not "{kind}"', kind=kind)
    found = header.get("format_version")
    if type(found) is not int or found < 1:
        raise InputError('its "format_version" is {found!r}', found=found)
    if found > version:
        raise NewerFormatError(
            "has format version {found!r}, which is newer than version {version}, the latest that "
            "this release reads. Upgrade rto-tf.",
            found=found,
            version=version,
        )
    return header


@contextlib.contextmanager
def parsing(source: str, kind: str, remedy: str) -> Iterator[None]:
    """Turns whatever goes wrong while parsing stored data into one clear ValueError."""
    try:
        yield
    except NewerFormatError as error:
        raise NewerFormatError("{source} {error}", source=source, error=error) from None
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else _InFields().text_of(error)
        raise InputError(
            "{source} is damaged, or is no {kind}: {cause}. {remedy}",
            source=source,
            kind=kind,
            cause=cause.rstrip("."),
            remedy=remedy,
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise InputError("a field is given twice")
    return fields
