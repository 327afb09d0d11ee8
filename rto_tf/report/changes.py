"""What a new version changes: as a section of any report, and as a page of its own."""

import dataclasses
import types
from typing import Any

from rto_tf.base.messages import InputError
from rto_tf.report.figures import Units
from rto_tf.report.pages import Cover, render
from rto_tf.review.audit_result import Audit
from rto_tf.review.compare_result import Changes
from rto_tf.review.measurement import Measurement
from rto_tf.stats.comparison import MeasureSettings


def check_changes(changes: Any, result: Audit | Measurement, limit: float | None) -> None:
    """Refuses changes that do not belong in the report of `result`, and a limit on none."""
    if (changes is not None or limit is not None) and not isinstance(changes, Changes):
        raise InputError(
            "{@changes} must be the result of rto_tf.compare, which {@max_changed_share} needs "
            "too; got {changes!r}."
        )
    if changes and isinstance(result, Audit) and changes.new.id != result.policy.id:
        raise InputError(
            "{@changes} lead to the policy {theirs}, but the audit is of {ours}. Give "
            "rto_tf.compare the old policy first, and then the audited one.",
            theirs=changes.new.id,
            ours=result.policy.id,
        )


def changes_page(changes: Changes, cover: Cover) -> str:
    """Returns a page that has this section alone."""
    missing = changes.groups[None].rows if None in changes.groups else 0
    # What the frame of every page asks about its rows.
    rows: Any = types.SimpleNamespace(
        groups=[group for group in changes.groups if group is not None],
        group_features=changes.group_features,
        rows=changes.rows - missing,
        missing_rows=missing,
        confidence=changes.confidence,
        settings=MeasureSettings(outcome=changes.new.options.outcome),
    )
    units, cover = Units(False, 1), dataclasses.replace(cover, changes=changes)
    kind = "What a new version changes"
    return render("page.html.jinja", cover, rows, units, units, kind=kind, notes=cover.metadata)
