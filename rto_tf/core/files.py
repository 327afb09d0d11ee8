"""Reads and writes the files that users keep."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from rto_tf.core.messages import InputError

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
