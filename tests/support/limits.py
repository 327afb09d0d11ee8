"""Limits, as the command and the component judge them."""

from rto_tf.core.review.limits import unmet, verdicts


def objections(audit, fit_audit=None, **limits):
    """Returns a sentence for each limit that is not met."""
    return list(map(str, unmet(verdicts(audit, fit_audit, **limits))))
