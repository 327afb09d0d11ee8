"""Among people whose label is 0, every group gets a yes equally often."""

from rto_tf.core.criteria.error_rate_parity import ErrorRateParity


class FalsePositiveRateParity(ErrorRateParity):
    """A group's rate is the mean of h over its rows with the label 0."""

    name = "false_positive_rate_parity"
    title = "Equal false positive rates"
    compares = ("false_positive_rate",)
