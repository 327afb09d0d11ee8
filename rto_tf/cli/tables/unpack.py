"""Turns a file as it was saved into one that DuckDB can read: seekable, unzipped and UTF-8."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

from rto_tf.cli.tables.workspace import progress
from rto_tf.core.messages import warn

_BLOCK = 1 << 22
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_FOREIGN = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"BZh91AY": "a bzip2 archive",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
}
# Accented letters and curly quotes in UTF-8, which real Windows-1252 text does not contain.
_UTF8_SIGNS = re.compile(rb"[\xc3\xc4\xc5][\x80-\xbf]|\xe2\x80")


@dataclass(frozen=True)
class Unpacked:
    """A readable file, which is the original where that needed no change."""

    path: Path
    head: bytes
    recoded: bool = False

    @property
    def is_parquet(self) -> bool:
        return self.head.startswith(b"PAR1\x15")


def unpack(path: Path, scratch: Path) -> Unpacked:
    """Returns `path` ready to read, with any working copy made in `scratch`."""
    plain = path
    if not path.is_file():  # A pipe, which can be read only once.
        with path.open("rb") as stream:
            plain = _write(blocks(stream, None), scratch / "piped")
    if _head(plain).startswith(b"\x1f\x8b"):
        # Not left to DuckDB, since 1.5 takes a gzip file that was cut short for a whole one.
        try:
            with gzip.open(plain) as stream:
                plain = _write(blocks(stream, None), scratch / "unzipped")
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None

    found = Unpacked(plain.resolve(), _head(plain))
    if found.is_parquet:
        return found
    for start, kind in _FOREIGN.items():
        if found.head.startswith(start):
            raise ValueError(f"{path} is {kind}. Save it as CSV, JSON Lines or Parquet.")
    encoding = _encoding(found)
    if encoding == "utf-8":
        return found
    plain = _write(_as_utf8(plain, encoding, path), scratch / "recoded")
    if encoding == "cp1252":
        warn(f"{path} is not UTF-8, so it was read as Windows-1252.")
    return Unpacked(plain, _head(plain), recoded=True)


def _head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(1024)


def blocks(stream: BufferedIOBase, size: int | None, task: str = "Opening") -> Iterator[bytes]:
    """Yields a stream's bytes in blocks, under a progress bar."""
    with progress(task, size, "B") as bar:
        while block := stream.read(_BLOCK):
            bar.update(len(block))
            yield block


def _read(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stream:
        yield from blocks(stream, path.stat().st_size)


def _write(content: Iterable[bytes], path: Path) -> Path:
    with path.open("wb") as stream:
        stream.writelines(content)
    return path


def _encoding(file: Unpacked) -> str:
    for mark, encoding in _MARKS.items():
        if file.head.startswith(mark):
            return encoding
    # UTF-16 with no mark: every other byte of its ASCII characters is zero.
    for encoding, high in (("utf-16-le", file.head[1::2]), ("utf-16-be", file.head[::2])):
        if high.count(0) > len(high) / 2:
            return encoding
    try:
        for _ in codecs.iterdecode(_read(file.path), "utf-8"):
            pass
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def _as_utf8(path: Path, encoding: str, name: Path) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        for block in _read(path):
            if encoding == "cp1252" and (sign := _UTF8_SIGNS.search(block)):
                line += block.count(b"\n", 0, sign.start())
                raise ValueError(
                    f"{name} mixes encodings: line {line:,} is UTF-8, and other lines are not. "
                    "Save the whole file as UTF-8."
                )
            decoded = decoder.decode(block)
            line += decoded.count("\n")
            yield decoded.encode()
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise ValueError(
            f"{name}, line {line:,}: this is not UTF-8, UTF-16 or Windows-1252 text. "
            "Save the file as CSV or JSON Lines in UTF-8, or as Parquet."
        ) from None
