"""A measurement and an audit as JSON. Nothing reads them back, and no field ever goes away."""

from collections.abc import Mapping
from typing import Any

from rto_tf.data.groups import parts_of

_MEASUREMENT = (
    *("subject", "group_features", "within", "favourable", "min_share", "confidence"),
    *("gap", "gap_bound", "ratio", "ratio_bound", "approximate"),
    *("true_positive_rate_gap", "false_positive_rate_gap", "rate", "accuracy", "error"),
    *("rows", "missing_rows", "missing_share", "unlabelled_share", "reasons"),
    *("compared_share", "label_correction", "missing_rate", "reference", "groups", "by"),
    *("outcome_names", "classes", "cuts"),
)
_AUDIT = (
    *("policy", "gap", "gap_before", "gap_bound", "confidence", "approximate", "held_out"),
    *("accuracy", "accuracy_before", "error", "error_before", "error_increase", "missing_share"),
    *("compared_share", "policy_id", "before", "after", "groups"),
)


def measurement_fields(figures: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of a measurement's file, as values that `json.dumps` accepts."""
    return _fields("rto-tf measurement", 2, _MEASUREMENT, figures)


def audit_fields(figures: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of an audit's file, as values that `json.dumps` accepts."""
    return _fields("rto-tf audit", 3, _AUDIT, figures)


def _fields(
    kind: str, version: int, names: tuple[str, ...], figures: Mapping[str, Any]
) -> dict[str, Any]:
    groups = [{"group": list(parts_of(g)), **vars(own)} for g, own in figures["groups"].items()]
    fields = {name: figures[name] for name in names}
    return {"format": kind, "format_version": version, **fields, "groups": groups}
