"""The command as a whole process, beside DuckDB's own pass over the same file. Linux only."""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import duckdb

from benchmarks.measure import duration, table, times

ROUNDS = 3
# The peak that the kernel reports to a parent would include the parent's own memory.
_PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
_COMMAND = "from rto_tf.cli.main import main; main()"
_DUCKDB = "import duckdb, sys; duckdb.execute(sys.argv[1]).fetchall()"
_FLAGS = {
    "measure": "{file} --group region --label label --cutoff 0.5",
    "fit": "{file} --group region -o policy.json",
    "audit": "policy.json {file} --label label",
    "apply": "policy.json {file} --key id -o out_{file}",
}
_GROUP_BY = (
    "SELECT region, count(*), avg((score > 0.5)::INT), avg(label) FROM '{file}' GROUP BY region"
)
_COPY = (
    "COPY (SELECT *, score * 0.9 AS a, (score > 0.5)::BIGINT AS b, true AS c FROM '{file}') "
    "TO 'out_{file}'"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def tables(scale: float) -> Iterator[str]:
    rows = round(10**7 * scale)
    speeds = []
    peaks = []
    for ending in ("csv", "parquet"):
        with tempfile.TemporaryDirectory() as folder:
            small = f"small.{ending}"
            large = f"large.{ending}"
            write_rows(Path(folder, small), rows // 10)
            write_rows(Path(folder, large), rows)
            cost(folder, *command("fit", small))
            before = {name: cost(folder, *command(name, small)) for name in _FLAGS}
            jobs = {name: command(name, large) for name in _FLAGS}
            jobs["GROUP BY"] = [_DUCKDB, _GROUP_BY.format(file=large)]
            jobs["COPY"] = [_DUCKDB, _COPY.format(file=large)]
            rounds = [
                {name: cost(folder, *job) for name, job in jobs.items()}
                for _ in range(max(round(ROUNDS * min(scale, 1)), 1))
            ]
        best = {name: min(each[name] for each in rounds) for name in jobs}
        for name in _FLAGS:
            peer = "COPY" if name == "apply" else "GROUP BY"
            title = [f"`{name}`", f"`.{ending}`"]
            ours = best[name].seconds
            theirs = best[peer].seconds
            speeds.append([*title, duration(ours), peer, duration(theirs), times(ours / theirs)])
            less = before[name].megabytes
            more = best[name].megabytes
            peaks.append([*title, f"{less:,.0f} MB", f"{more:,.0f} MB", times(more / less)])
    header = ["Command", "File", "CPU time", "DuckDB's job", "Its CPU time", "Ratio"]
    yield table(f"The command beside DuckDB, {rows:,} rows", header, speeds)
    header = ["Command", "File", f"{rows // 10:,} rows", f"{rows:,} rows", "Ratio"]
    yield table("The command's peak memory at ten times the rows", header, peaks)


def command(name: str, file: str) -> list[str]:
    return [_COMMAND, name, *_FLAGS[name].format(file=file).split(), "--score", "score"]


def write_rows(file: Path, rows: int) -> None:
    """Writes an id, a calibrated score, one of 10 regions and a label."""
    query = """
        SELECT 'c' || i AS id, pow(hash(i) / 2 ** 64, 1 + hash('r' || i) % 10 / 10) AS score,
               'region ' || hash('r' || i) % 10 AS region,
               (hash('label' || i) / 2 ** 64 < score)::INT AS label
        FROM range($rows) AS numbers(i)"""
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        relation = database.sql(query, params={"rows": rows})
        (relation.write_csv if file.suffix == ".csv" else relation.write_parquet)(str(file))


def cost(folder: str, code: str, *arguments: str) -> Cost:
    """Runs Python code as a process, and returns the CPU time of all its threads and its peak."""
    start = resource.getrusage(resource.RUSAGE_CHILDREN)
    path = f"import sys; sys.path[0] = {str(Path(__file__).parents[1])!r}"
    script = [sys.executable, "-c", f"{path}; {_PEAK}; {code}", *arguments]
    # An installed package has its bytecode, so both sides keep theirs.
    cache = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
    done = subprocess.run(
        script, cwd=folder, env=os.environ | cache, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    end = resource.getrusage(resource.RUSAGE_CHILDREN)
    kilobytes = int(done.stdout.split("VmHWM:")[1].split()[0])
    return Cost(end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime, kilobytes * 1024e-6)
