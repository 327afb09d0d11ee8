"""The policy file: JSON that a person can read, with a format version and a checksum."""

from __future__ import annotations

import hashlib
import json
from typing import TYPE_CHECKING, Any

from rto_tf.core import files
from rto_tf.core.groups import group_of, parts_of
from rto_tf.core.messages import InputError
from rto_tf.core.options import OPTION_NAMES, option_values

if TYPE_CHECKING:
    from rto_tf.core.policy import Policy

FORMAT = "rto-tf policy"
VERSION = 1
MAX_BYTES = 256 * 2**20

_ARGUMENTS = (*OPTION_NAMES, "group_features", "feature_dtypes")
_FIELDS = {"format", "format_version", *_ARGUMENTS, "thresholds", "sha256"}


def dumps(policy: Policy) -> str:
    """Returns the file's text, one field or group a line."""
    content = _content(policy)
    fields = {**content, "sha256": _checksum(content)}
    groups = ",\n".join(f"    {_json(entry)}" for entry in fields.pop("thresholds"))
    lines = [f"  {_json(name)}: {_json(value)}," for name, value in fields.items()]
    text = "\n".join(["{", *lines, '  "thresholds": [', groups, "  ]", "}", ""])
    if len(text.encode()) > MAX_BYTES:
        raise InputError(
            "The policy would take over {max_bytes:,} bytes, the limit of a policy file. Use "
            "fewer groups or shorter names.",
            max_bytes=MAX_BYTES,
        )
    return text


def loads(policy_type: type[Policy], text: str | bytes, source: str) -> Policy:
    """Returns the policy in a file's text. `source` names the file in errors."""
    with files.parsing(source, "policy file", "Restore it from a copy, or fit again."):
        fields = files.read_header(text, FORMAT, VERSION)
        if unknown := sorted(fields.keys() - _FIELDS):
            raise InputError("it has unknown fields: {unknown!l}", unknown=unknown)
        thresholds = dict(map(_entry, fields["thresholds"]))
        if len(thresholds) < len(fields["thresholds"]):
            raise InputError("a group is listed twice")
        policy = policy_type(thresholds=thresholds, **{name: fields[name] for name in _ARGUMENTS})
        # The sum is over values, not bytes, so that a change of layout or encoding is harmless.
        if fields["sha256"] not in (None, _checksum(_content(policy))):
            raise InputError(
                'its values do not match its checksum (after editing on purpose, set "sha256" to '
                "null)"
            )
        return policy


def _content(policy: Policy) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "format_version": VERSION,
        **option_values(policy),
        "group_features": policy.group_features,
        "feature_dtypes": policy.feature_dtypes,
        "thresholds": [
            {"group": parts_of(group), "threshold": threshold}
            for group, threshold in policy.thresholds.items()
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
