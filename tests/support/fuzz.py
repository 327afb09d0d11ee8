"""Seeded damage to stored files, and a full disk."""

import json
import random
import subprocess
import sys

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
        at, length = chance.randrange(len(content)), chance.randint(1, 12)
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


def run_limited(code, limit, size, *arguments):
    """Runs Python code in a child process under a resource limit, for at most a minute."""
    prelude = (
        "import resource, signal, sys, rto_tf; rto_tf.Policy, rto_tf.Sketch\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
        f"resource.setrlimit(resource.{limit}, ({size}, {size}))\n"
    )
    command = [sys.executable, "-B", "-c", prelude + code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)
