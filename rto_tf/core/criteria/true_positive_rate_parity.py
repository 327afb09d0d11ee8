"""Equal opportunity: among people whose label is 1, every group gets a yes equally often."""

from rto_tf.core.criteria.error_rate_parity import ErrorRateParity


class TruePositiveRateParity(ErrorRateParity):
    """A group's rate is the mean of h over its rows with the label 1."""

    name = "true_positive_rate_parity"
    title = "Equal true positive rates"
    compares = ("true_positive_rate",)
