"""The policy file: JSON that a person can read, with a format version and a checksum.

A policy passes in and out as its arguments: the keywords of `Policy`, as plain values.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rto_tf.core.data.groups import group_of, parts_of
from rto_tf.core.formats.header import parsing, read_header
from rto_tf.core.messages import InputError

FORMAT = "rto-tf policy"
MAX_BYTES = 256 * 2**20

# Version 1 is released: these fields, in this order, are what its checksum covers.
_VERSION_1 = (
    "epsilon",
    "gamma",
    "rho",
    "score_type",
    "cutoff",
    "output_range",
    "unknown_group",
    "decision_seed",
    "group_features",
    "feature_dtypes",
)

T = TypeVar("T")


def dumps(arguments: Mapping[str, Any]) -> str:
    """Returns the file's text, one field or group per line."""
    content = _content(arguments)
    fields = {**content, "sha256": _checksum(content)}
    groups = ",\n".join(f"    {_json(entry)}" for entry in fields.pop("thresholds"))
    lines = [f"  {_json(name)}: {_json(value)}," for name, value in fields.items()]
    text = "\n".join(["{", *lines, '  "thresholds": [', groups, "  ]", "}", ""])
    if len(text.encode()) > MAX_BYTES:
        raise InputError(
            "The policy would take over {limit:,} bytes, the limit of a policy file. Use fewer "
            "groups or shorter names.",
            limit=MAX_BYTES,
        )
    return text


def loads(
    text: str | bytes,
    source: str,
    build: Callable[..., T],
    arguments_of: Callable[[T], Mapping[str, Any]],
) -> T:
    """Returns `build(**arguments)` for the arguments in a file. `source` names it in errors."""
    with parsing(source, "policy file", "Restore it from a copy, or fit again."):
        fields = read_header(text, FORMAT, 1)
        known = {"format", "format_version", *_VERSION_1, "thresholds", "sha256"}
        if unknown := sorted(fields.keys() - known):
            raise InputError("it has unknown fields: {unknown!l}", unknown=unknown)
        thresholds = dict(map(_entry, fields["thresholds"]))
        if len(thresholds) < len(fields["thresholds"]):
            raise InputError("a group is listed twice")
        policy = build(thresholds=thresholds, **{name: fields[name] for name in _VERSION_1})
        # The sum is over checked values, not bytes, so a change of layout or encoding is harmless.
        if fields["sha256"] not in (None, _checksum(_content(arguments_of(policy)))):
            raise InputError(
                'its values do not match its checksum (after editing on purpose, set "sha256" to '
                "null)"
            )
        return policy


def _content(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "format_version": 1,
        **{name: arguments[name] for name in _VERSION_1},
        "thresholds": [
            {"group": parts_of(group), "threshold": threshold}
            for group, threshold in arguments["thresholds"].items()
        ],
    }


def _entry(entry: Any) -> tuple[Any, Any]:
    is_entry = isinstance(entry, dict) and entry.keys() == {"group", "threshold"}
    if not is_entry or not isinstance(entry["group"], list):
        raise InputError('{entry!r} is not {{"group": [...], "threshold": ...}}', entry=entry)
    return group_of(entry["group"]), entry["threshold"]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(_json(content).encode()).hexdigest()
