"""Every criterion, by name."""

from rto_tf.core.criteria.criterion import Criterion
from rto_tf.core.criteria.distribution_parity import DistributionParity
from rto_tf.core.criteria.equalized_odds import EqualizedOdds
from rto_tf.core.criteria.false_positive_rate_parity import FalsePositiveRateParity
from rto_tf.core.criteria.statistical_parity import StatisticalParity
from rto_tf.core.criteria.true_positive_rate_parity import TruePositiveRateParity

CRITERIA: dict[str, Criterion] = {
    criterion.name: criterion
    for criterion in (
        StatisticalParity(),
        TruePositiveRateParity(),
        FalsePositiveRateParity(),
        EqualizedOdds(),
        DistributionParity(),
    )
}
