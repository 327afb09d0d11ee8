"""Limits, as the command and the component judge them."""

import rto_tf
from rto_tf.review.judge import judge


def objections(audit, fit_audit=None, **limits):
    """Returns a sentence for each limit that is not met."""
    return list(map(str, judge(audit, fit_audit=fit_audit, **limits).objections))


def judged(policy, fit, held, true_gap):
    """Returns whether each bound held, and whether the held-out check refused a correct fit."""
    on_fit = rto_tf.audit(policy, *fit)
    on_held = rto_tf.audit(policy, *held, held_out=True)
    return (
        true_gap <= on_fit.gap_bound,
        true_gap <= on_held.gap_bound,
        bool(objections(on_held, fit_audit=on_fit)),
    )
