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
from rto_tf.core.types import Group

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

# Version 2 adds these. A policy in which all have these values is written as version 1.
_ADDED_IN_2 = {
    "criterion": "statistical_parity",
    "min_ratio": 1.0,
    "level_up": False,
    "within": None,
    "score_range": None,
    "favourable": "high",
    "regroup": None,
    "metadata": {},
}
# Each argument that holds one value per group, and its field in the group's entry.
_ENTRY_FIELDS = {"thresholds": "threshold", "widths": "width", "curves": "curve"}
# The list of entries has this name in version 1, and "groups" in version 2.
_ENTRIES = {1: "thresholds", 2: "groups"}

T = TypeVar("T")


def version_of(arguments: Mapping[str, Any]) -> int:
    """Returns the oldest version that holds these options."""
    return 2 if any(arguments[name] != value for name, value in _ADDED_IN_2.items()) else 1


def checksum(arguments: Mapping[str, Any]) -> str:
    """Returns the `sha256` field of the file."""
    return _checksum(_content(arguments, version_of(arguments)))


def dumps(arguments: Mapping[str, Any]) -> str:
    """Returns the file's text, one field or group per line."""
    version = version_of(arguments)
    content, entries = _content(arguments, version), _ENTRIES[version]
    fields = {**content, "sha256": _checksum(content)}
    groups = ",\n".join(f"    {_json(entry)}" for entry in fields.pop(entries))
    lines = [f"  {_json(name)}: {_json(value)}," for name, value in fields.items()]
    text = "\n".join(["{", *lines, f'  "{entries}": [', groups, "  ]", "}", ""])
    if len(text.encode()) > MAX_BYTES:
        raise InputError(
            "The policy would take over {limit:,} bytes, the limit of a policy file. Use fewer "
            "groups or shorter names.",
            limit=MAX_BYTES,
        )
    return text


def loads(text: str | bytes, source: str, build: Callable[..., T]) -> T:
    """Returns `build(**arguments)` for the arguments in a file. `source` names it in errors."""
    with parsing(source, "policy file", "Restore it from a copy, or fit again."):
        fields = read_header(text, FORMAT, 2)
        version = fields["format_version"]
        names = _names(version)
        known = {"format", "format_version", *names, _ENTRIES[version], "sha256"}
        if unknown := sorted(fields.keys() - known):
            raise InputError("it has unknown fields: {unknown!l}", unknown=unknown)
        arguments = {name: fields[name] for name in names}
        if version == 1 and arguments["gamma"] is None and arguments["score_type"] != "regression":
            # In an edited file, null stands for the default of the version that it declares.
            arguments["gamma"] = 0.05
        policy = build(**arguments, **_by_group(fields[_ENTRIES[version]]))
        # The sum is over checked values, not bytes, so a change of layout or encoding is harmless.
        if fields["sha256"] not in (None, _checksum(_content(vars(policy), version))):
            raise InputError(
                'its values do not match its checksum (after editing on purpose, set "sha256" to '
                "null)"
            )
        return policy


def _names(version: int) -> tuple[str, ...]:
    return _VERSION_1 if version == 1 else (*_VERSION_1, *_ADDED_IN_2)


def _content(arguments: Mapping[str, Any], version: int) -> dict[str, Any]:
    used = {field: arguments[name] for name, field in _ENTRY_FIELDS.items() if arguments[name]}
    return {
        "format": FORMAT,
        "format_version": version,
        **{name: arguments[name] for name in _names(version)},
        _ENTRIES[version]: [
            {"group": parts_of(group), **{field: values[group] for field, values in used.items()}}
            for group in next(iter(used.values()))
        ],
    }


def _by_group(entries: Any) -> dict[str, dict[Group, Any]]:
    """Returns the arguments that hold one value per group."""
    arguments: dict[str, dict[Group, Any]] = {name: {} for name in _ENTRY_FIELDS}
    known, groups = {"group", *_ENTRY_FIELDS.values()}, set()
    for entry in entries:
        is_entry = isinstance(entry, dict) and {"group"} < entry.keys() <= known
        if not is_entry or not isinstance(entry["group"], list):
            raise InputError('{entry!r} is not {{"group": [...], "threshold": ...}}', entry=entry)
        groups.add(group := group_of(entry["group"]))
        for name, field in _ENTRY_FIELDS.items():
            if field in entry:
                arguments[name][group] = entry[field]
    if len(groups) < len(entries):
        raise InputError("a group is listed twice")
    return arguments


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=dict)


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(_json(content).encode()).hexdigest()
