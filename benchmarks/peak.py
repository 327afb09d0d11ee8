"""Runs one job in this fresh process, then prints its seconds and peak bytes. Linux only.

python -m benchmarks.peak sketch ROWS
python -m benchmarks.peak rto-tf ARGUMENT ...
"""

import re
import sys
from pathlib import Path

import rto_tf
from benchmarks.measure import made_up_rows, once
from rto_tf.cli.main import main as command

CHUNK = 10**6


def sketch(rows: int) -> float:
    """Returns the seconds spent in `update` and the fit. Making up each chunk is not timed."""
    total = rto_tf.Sketch()
    seconds = 0.0
    for start in range(0, rows, CHUNK):
        seconds += once(total.update, *made_up_rows(min(CHUNK, rows - start), 10, start))[0]
    return seconds + once(rto_tf.fit_sketch, total)[0]


if __name__ == "__main__":
    job, *arguments = sys.argv[1:]
    if job == "sketch":
        seconds = sketch(int(arguments[0]))
    else:
        seconds = once(command, arguments, standalone_mode=False)[0]
    # The peak that the kernel reports to a parent would include the parent's own memory.
    peak = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]
    print(seconds, 1024 * int(peak))
