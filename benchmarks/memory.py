"""The peak memory of a sketch and of the command line, on more rows than they could hold."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb

from benchmarks.measure import duration, table, times


def tables(scale: float) -> Iterator[str]:
    sizes = [round(rows * scale) for rows in (10**7, 10**8)]
    found = [peak("sketch", rows) for rows in sizes]
    lines = [
        [f"{rows:,}", duration(seconds), times(seconds / found[0][0]), megabytes]
        for rows, (seconds, megabytes) in zip(sizes, found, strict=True)
    ]
    yield table("A sketch of 10 groups, in chunks", ["Rows", "Time", "Ratio", "Peak"], lines)

    rows, lines = round(5 * 10**7 * scale), []
    for ending in ("csv", "parquet"):
        with tempfile.TemporaryDirectory() as scratch:
            file, policy = Path(scratch, f"scores.{ending}"), Path(scratch, "policy.json")
            write_scores(file, rows)
            commands = {
                "fit": [file, "--group", "region", "-o", policy],
                "apply": [policy, file, "--key", "id", "-o", file.with_stem("decisions")],
            }
            for name, arguments in commands.items():
                seconds, megabytes = peak("rto-tf", name, *arguments, "--score", "score")
                size = f"{file.stat().st_size / 1e6:,.0f} MB"
                lines.append([f"`{name}`", f"`.{ending}`, {size}", duration(seconds), megabytes])
    yield table(f"The command line, {rows:,} rows", ["Command", "File", "Time", "Peak"], lines)


def write_scores(file: Path, rows: int) -> None:
    """Writes the columns id, score and region, in the format that the file's ending names."""
    query = """
        SELECT 'c' || i AS id, pow((hash(i) % 1000000) / 1e6, 1 + i % 10 / 10) AS score,
               'region ' || i % 10 AS region
        FROM range($rows) AS numbers(i)"""
    with duckdb.connect() as database:
        relation = database.sql(query, params={"rows": rows})
        (relation.write_csv if file.suffix == ".csv" else relation.write_parquet)(str(file))


def peak(*job: object) -> tuple[float, str]:
    """Returns the seconds and the peak resident memory of a job of `benchmarks.peak`."""
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.peak", *map(str, job)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, size = done.stdout.split()[-2:]
    return float(seconds), f"{int(size) / 1e6:,.0f} MB"
