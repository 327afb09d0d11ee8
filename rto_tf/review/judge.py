"""The one function that gives a verdict."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rto_tf.base.messages import Message
from rto_tf.review.audit_result import Audit
from rto_tf.review.compare_result import Changes
from rto_tf.review.measurement import Measurement
from rto_tf.review.periods import Log
from rto_tf.review.verdict import Limit, Verdict


def judge(
    result: Measurement | Log | Audit | Changes,
    *,
    fit_audit: Audit | None = None,
    changes: Changes | None = None,
    faults: Mapping[str, Message | Limit] | None = None,
    check_rows: bool = False,
    **limits: Any,
) -> Verdict:
    """Returns the verdict on some limits, as `result.check` does. There need be no limit.

    Args:
        result: What is judged.
        fit_audit: An audit of the fit rows, if `result` is one of held-out rows. The verdict then
            has the entry "held_out", unless their gap is within ε and the sampling error.
        changes: What `max_changed_share` is about, beside an audit. With none, it is not checked.
        faults: Checks that have already failed. A message is a breach; a `Limit` keeps its status.
        check_rows: Whether too few compared rows, or one answer for all, stop the verdict on an
            audit with no limit too. The entries are "fit_rows" and "held_out_rows".
        limits: Those of `check`, with `min_compared_share`, and `criterion` for a measurement.
    """
    max_changed_share = None
    if isinstance(result, Audit):
        max_changed_share = limits.pop("max_changed_share", None)
        verdict = result.judge(fit_audit, **limits)
    else:
        verdict = result.judge(**limits)
    checks = {
        name: fault if isinstance(fault, Limit) else Limit(status="breached", message=fault)
        for name, fault in (faults or {}).items()
    }
    checks |= verdict.limits
    share = verdict.compared_share
    if check_rows and isinstance(result, Audit):
        has_limit = any(each.limit is not None for each in verdict.limits.values())
        # A limit already answers for the rows that it is judged on.
        for audit in filter(None, [fit_audit, None if has_limit else result]):
            name, check = _completeness(audit, verdict.min_compared_share)
            if check.status != "met":
                checks[name] = check
            share = min(share, audit.compared_share)
    verdict = dataclasses.replace(verdict, limits=checks, compared_share=share)
    return changes.added_to(verdict, max_changed_share) if changes else verdict


def _completeness(audit: Audit, min_compared_share: float) -> tuple[str, Limit]:
    """Asks that enough rows be compared, and that they do not all get one answer."""
    name = "held_out_rows" if audit.held_out else "fit_rows"
    is_sampled = audit.policy.options.outcome.scale.needs_all_rows
    fitted = "the fit rows" if is_sampled else "the rows that the Evaluator read"
    rows = "the held-out rows" if audit.held_out else fitted
    met = Limit(status="met", message=Message("This is about {rows}.", rows=rows))
    # The other doubts are about the bounds, which only a limit relies on.
    doubts = audit.after.doubts if audit.evidence.one_answer else ()
    after = dataclasses.replace(audit.after, doubts=doubts)
    return name, after.verdict_of({name: met}, min_compared_share, uses_labels=False).limits[name]
