"""How rows belong to a layer's slots: by their group, by each of their values, or by chances."""

from collections.abc import Sequence

import numpy as np

from rto_tf.base.types import Floats, Group, Ints
from rto_tf.data.groups import places_of_values, value_in
from rto_tf.data.sample import Sample
from rto_tf.layers.sgd import StepRows
from rto_tf.layers.vocabulary import Vocabulary
from rto_tf.policy.options import Options


def _slots_of(groups: Sequence[Group], vocabulary: Vocabulary, options: Options) -> Ints:
    """Returns a row for each group, with its slot or its values'. A blank has the last slot."""
    if options.cross:
        slots = vocabulary.slots(groups)[:, None]
    else:
        slots = places_of_values(groups, vocabulary.groups)
    return np.where(slots < 0, len(vocabulary.groups), slots).astype(np.int32)


def bands_of(groups: Sequence[Group], options: Options) -> Ints:
    """Numbers the band of each of a rule's groups. With `cross=False` each feature has one."""
    if options.cross:
        return np.zeros(len(groups), np.int64)
    return np.array([value_in(value)[0] for value in groups])


def step_rows(
    sample: Sample, weights: Floats, vocabulary: Vocabulary, options: Options
) -> StepRows:
    """Returns a sample's points as a step takes them."""
    slots = _slots_of(sample.groups, vocabulary, options).take(sample.codes, 0)
    chances = np.zeros((len(slots), 0)) if sample.membership is None else sample.membership
    return StepRows(sample.scores, slots, chances, weights)
