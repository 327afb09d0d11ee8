"""Turns a file as it was saved into one that DuckDB can read: seekable, unzipped and UTF-8."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import chardet

from rto_tf.cli.tables.workspace import progress
from rto_tf.core.messages import InputError, warn

_BLOCK = 1 << 22
# Given more to choose from, chardet misreads short Western files.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# chardet expects prose: given mostly digits, it takes UTF-16 for Chinese in the other byte order.
_AS_LETTERS = bytes.maketrans(bytes(range(0x21, 0x7F)), b"a" * 0x5E)
# Accented letters and curly quotes in UTF-8, as they look when read as Windows-1252.
_GARBLED = re.compile(f"[ÃÄÅ][{bytes(range(0x80, 0xC0)).decode('cp1252', 'ignore')}]|â€")


def unpack(name: Path, scratch: Path) -> Path:
    """Returns the file, or a copy of it in `scratch` if DuckDB cannot read it where it is."""
    path = name.resolve()
    # A pipe can be read only once, and DuckDB takes a backslash in a name for a folder's end.
    if not name.is_file() or "\\" in path.as_posix():
        path = _write(blocks(name), scratch / "copied")
    if not head(path).startswith(b"\x1f\x8b"):
        return path
    # Not left to DuckDB, since 1.5 takes a gzip file that was cut short for a whole one.
    try:
        return _write(blocks(path, zipped=True), scratch / "unzipped")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            "{file} is a damaged gzip file ({cause}). Copy it again.", file=name, cause=error
        ) from None


def as_utf8(path: Path, name: Path, given: str | None, scratch: Path) -> Path:
    """Returns a text file, or a copy of it in `scratch` if it is not plain UTF-8."""
    sample = _telling_bytes(path)
    if not sample and not given:
        return path
    found = chardet.detect(sample, max_bytes=_BLOCK + 1, include_encodings=_ENCODINGS)
    encoding = codecs.lookup(given or found["encoding"] or "utf-8").name
    assumed = encoding == "cp1252" and not given
    content = _decoded(path, name, encoding, assumed)
    if encoding == "utf-8" and not sample.startswith(codecs.BOM_UTF8):
        for _ in content:  # DuckDB would check only the columns in use.
            pass
        return path
    copy = _write((block.encode() for block in content), scratch / "recoded")
    if assumed:
        warn(
            "{file} is not UTF-8, so it was read as Windows-1252. If it is not Western European "
            "text, name its encoding, as in {@encoding:cp1251}.",
            file=name,
        )
    return copy


def head(path: Path) -> bytes:
    """Returns enough of a file's start to tell its format."""
    with path.open("rb") as stream:
        return stream.read(1024)


def blocks(path: Path, task: str = "Opening", *, zipped: bool = False) -> Iterator[bytes]:
    """Yields a file's bytes in blocks, under a progress bar."""
    size = None if zipped else path.stat().st_size
    with gzip.open(path) if zipped else path.open("rb") as stream, progress(task, size, "B") as bar:
        while block := stream.read(_BLOCK):
            bar.update(len(block))
            yield block


def _write(content: Iterable[bytes], path: Path) -> Path:
    with path.open("wb") as stream:
        stream.writelines(content)
    return path


def _telling_bytes(path: Path) -> bytes:
    """Returns a block from where the file stops being plain ASCII, which may be far down."""
    for number, block in enumerate(blocks(path)):
        if (not block.isascii() or 0 in block) and (first := re.search(rb"[^\x01-\x7f]", block)):
            with path.open("rb") as stream:
                stream.seek(number * _BLOCK + first.start() // 4 * 4)  # Keeps UTF-16 in step.
                return stream.read(_BLOCK).translate(_AS_LETTERS)
    return b""


def _decoded(path: Path, name: Path, encoding: str, assumed: bool) -> Iterator[str]:
    """Yields a file's text, or raises the error that names the line which is not `encoding`."""
    line = 1
    try:
        for number, block in enumerate(codecs.iterdecode(blocks(path), encoding)):
            if assumed and (sign := _GARBLED.search(block)):
                raise InputError(
                    "{file} mixes encodings: line {line:,} is UTF-8, and other lines are not. "
                    "Save the whole file as UTF-8 or, if it has one encoding, pass {@encoding}.",
                    file=name,
                    line=line + block.count("\n", 0, sign.start()),
                )
            line += block.count("\n")
            yield block if number else block.removeprefix("\ufeff")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object.count(b"\n", 0, error.start)
        raise InputError(
            "{file}, line {line:,}: this is not UTF-8 or other text that reads as {encoding}. "
            "Name the file's encoding with {@encoding}, or save it as UTF-8. If it is an archive, "
            "unpack it first.",
            file=name,
            line=line,
            encoding=encoding,
        ) from None
