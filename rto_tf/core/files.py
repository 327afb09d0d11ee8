"""Reads and writes the files that users keep."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from rto_tf.core.messages import InputError, shown

PathLike: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a path to write to, which replaces `path` only if the block succeeds."""
    target = Path(os.path.realpath(path))
    if "://" in os.fspath(path) or target.is_dir() or (target.exists() and not target.is_file()):
        raise InputError(
            "{@path} must name a local, regular file; got {path!r}.", path=os.fspath(path)
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex[:12]}-{target.name[-100:]}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: PathLike, content: bytes) -> None:
    """Writes a whole file, or leaves what was there."""
    with replacing(path) as draft:
        draft.write_bytes(content)


def read_bytes(path: PathLike, limit: int) -> bytes:
    """Reads a file of at most `limit` bytes."""
    size = Path(path).stat().st_size
    if size > limit:
        raise InputError(
            "{path} holds {size:,} bytes, over the limit of {limit:,} for this kind of file. "
            "Check that it is the right one.",
            path=os.fspath(path),
            size=size,
            limit=limit,
        )
    return Path(path).read_bytes()


class NewerFormatError(ValueError):
    """A file that a later release wrote."""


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
            f"has format version {shown(found)}, which is newer than version {version}, the latest "
            "that this release reads. Upgrade rto-tf."
        )
    return header


@contextlib.contextmanager
def parsing(source: str, kind: str, remedy: str) -> Iterator[None]:
    """Turns whatever goes wrong while parsing stored data into one clear ValueError."""
    try:
        yield
    except NewerFormatError as error:
        raise InputError("{source} {error}", source=source, error=error) from None
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        # What was an argument in the error is a field here.
        cause = cause.replace("`", '"')
        raise InputError(
            "{source} is damaged, or is no {kind}: {cause}. {remedy}",
            source=source,
            kind=kind,
            cause=cause,
            remedy=remedy,
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise InputError("a field is given twice")
    return fields
