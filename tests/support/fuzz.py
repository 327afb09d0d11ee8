"""Seeded damage to stored files, and limits on memory, time and disk."""

import contextlib
import json
import random
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1.5,
    10**400,
    float("nan"),
    "",
    "\ud800",
    [],
    [[]],
    ["a", "a"],
    {},
    {"a": 1},
]


def damaged_bytes(content, count):
    """Yields copies with bytes flipped, cut out, repeated or cut off."""
    chance = random.Random(0)
    for _ in range(count):
        at = chance.randrange(len(content))
        length = chance.randint(1, 12)
        yield chance.choice(
            [
                content[:at] + bytes([content[at] ^ 1 << chance.randrange(8)]) + content[at + 1 :],
                content[:at] + content[at + length :],
                content[: at + length] + content[at:],
                content[:at],
            ]
        )


def damaged_json(value):
    """Yields copies of a JSON value with each part in turn replaced or removed."""
    yield from ODD_VALUES
    keys = (
        list(value)
        if isinstance(value, dict)
        else range(len(value))
        if isinstance(value, list)
        else ()
    )
    for key in keys:
        for part in [..., *damaged_json(value[key])]:
            copy = json.loads(json.dumps(value))
            if part is ...:
                del copy[key]
            else:
                copy[key] = part
            yield copy


@contextlib.contextmanager
def capped(gigabytes=2, cpu_seconds=600):
    """Fails a test that runs away, by the processor's time or (on Linux) by further memory."""
    status = Path("/proc/self/status")
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    if status.exists() and limits[1] == resource.RLIM_INFINITY:
        used = 1024 * int(re.search(r"VmData:\s*(\d+)", status.read_text())[1])
        resource.setrlimit(resource.RLIMIT_DATA, (used + gigabytes * 2**30, limits[1]))
    handler = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("the reader did not finish"))
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def run_limited(code, limit, size, *arguments):
    """Runs Python code in a child process under a resource limit, for at most a minute."""
    prelude = (
        "import resource, signal, sys, rto_tf; rto_tf.Policy, rto_tf.Sketch\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
        f"resource.setrlimit(resource.{limit}, ({size}, {size}))\n"
    )
    command = [sys.executable, "-B", "-c", prelude + code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)
