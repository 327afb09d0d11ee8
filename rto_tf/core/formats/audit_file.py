"""The audit as JSON. Nothing reads it back, and no field ever goes away."""

import json
from collections.abc import Mapping
from typing import Any

from rto_tf.core.data.groups import parts_of
from rto_tf.core.types import Group

FORMAT = "rto-tf audit"

# Version 1 is released.
_VERSION_1 = (
    *("gap", "gap_before", "gap_bound", "confidence", "approximate", "held_out"),
    *("accuracy", "accuracy_before", "error", "error_before", "error_increase", "missing_share"),
)
_GROUP_VERSION_1 = (
    *("known", "rows", "effective_rows", "share", "rate_before", "rate"),
    *("interval_before", "interval", "randomised", "gained", "lost"),
    *("true_positive_rate_before", "true_positive_rate"),
    *("false_positive_rate_before", "false_positive_rate"),
)
# Fields that came later. They change the meaning of no other, so files of any version have them.
_ADDED = ("policy_id", "before", "after")
_GROUP_ADDED = ("error_increase",)


def content(
    policy_json: str, figures: Mapping[str, Any], groups: Mapping[Group, Mapping[str, Any]]
) -> dict[str, Any]:
    """Returns the fields of the file, as values that `json.dumps` accepts."""
    policy = json.loads(policy_json)
    names, group_names = (*_VERSION_1, *_ADDED), (*_GROUP_VERSION_1, *_GROUP_ADDED)
    return {
        "format": FORMAT,
        # In version 2 the gaps and the gains may follow another criterion or favourable side, or
        # leave small groups out.
        "format_version": 2 if figures["after"]["min_share"] else policy["format_version"],
        "policy": policy,
        **{name: figures[name] for name in names},
        "groups": [
            {"group": list(parts_of(group)), **{name: found[name] for name in group_names}}
            for group, found in groups.items()
        ],
    }
