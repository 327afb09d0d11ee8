"""A measurement as JSON. Nothing reads it back, and no field ever goes away."""

from collections.abc import Mapping
from typing import Any

from rto_tf.core.data.groups import parts_of
from rto_tf.core.types import Group

FORMAT = "rto-tf measurement"

_VERSION_1 = (
    *("subject", "group_features", "within", "favourable", "min_share", "confidence"),
    *("gap", "gap_bound", "ratio", "ratio_bound", "approximate"),
    *("true_positive_rate_gap", "false_positive_rate_gap", "rate", "accuracy", "error"),
    *("rows", "missing_rows", "missing_share", "unlabelled_share", "reasons"),
)
_GROUP_VERSION_1 = (
    *("rows", "effective_rows", "share", "yeses", "rate", "interval", "ratio", "left_out"),
    *("true_positive_rate", "positives", "false_positive_rate", "negatives", "accuracy", "error"),
)


def content(
    figures: Mapping[str, Any], groups: Mapping[Group, Mapping[str, Any]], by: dict[str, Any]
) -> dict[str, Any]:
    """Returns the fields of the file, as values that `json.dumps` accepts."""
    return {
        "format": FORMAT,
        "format_version": 1,
        **{name: figures[name] for name in _VERSION_1},
        "groups": [
            {"group": list(parts_of(group)), **{name: found[name] for name in _GROUP_VERSION_1}}
            for group, found in groups.items()
        ],
        "by": by,
    }
