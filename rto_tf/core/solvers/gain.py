"""What a set of thresholds is worth on the labels."""

from rto_tf.core.data.sample import Sample
from rto_tf.core.rules.ramp import Ramp
from rto_tf.core.solvers.rate_curves import RateCurves
from rto_tf.core.types import Floats


class LabelGain:
    """E[h · (y - c)] for the label y, where c is the chance at which a yes breaks even.

    At c = 1/2 this is accuracy, up to a constant and a factor of 2.

    Attributes:
        plain: The curves of each group's rate over all of its rows.
    """

    def __init__(self, sample: Sample, ramp: Ramp):
        assert sample.labels is not None
        f, count, weights = ramp.f(ramp.scale.x(sample.scores)), len(sample.groups), sample.weights
        self.plain = RateCurves(f, sample.codes, weights, count, ramp)
        # It is found as E[h · (1 + y)] - (1 + c) · E[h], since the weights 1 + y stay positive in
        # a group that has no label 1.
        lifted = 1 + sample.labels if weights is None else (1 + sample.labels) * weights
        self._lifted = RateCurves(f, sample.codes, lifted, count, ramp)
        self._price = 1 + ramp.scale.break_even

    def __call__(self, thresholds: Floats) -> Floats:
        """Returns the gain of one threshold per group, or of each row of such thresholds."""
        lifted, plain = (c.rates(thresholds) @ c.totals for c in (self._lifted, self.plain))
        return (lifted - self._price * plain) / self.plain.totals.sum()
