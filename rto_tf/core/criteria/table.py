"""Every criterion, by name."""

from rto_tf.core.criteria.criterion import Criterion
from rto_tf.core.criteria.statistical_parity import StatisticalParity

CRITERIA: dict[str, Criterion] = {criterion.name: criterion for criterion in (StatisticalParity(),)}
