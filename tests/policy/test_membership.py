"""A rule that reads a vector for each row needs nothing of a policy but its declaration."""

import dataclasses

import numpy as np
import pytest

import rto_tf
from rto_tf.base.messages import InputError
from rto_tf.buckets.accumulator import SampleAccumulator
from rto_tf.buckets.reservoir import Reservoir
from rto_tf.data.groups import read_groups
from rto_tf.data.rows import Rows
from rto_tf.policy.explanation import explained
from rto_tf.policy.policy import Policy, predictions, read_inputs
from rto_tf.rules.ramp import Ramp
from rto_tf.rules.rule import RuleInput

PLAIN = rto_tf.Policy(thresholds={"a": -0.2, "b": 0.2}, gamma=0.4)
SCORES = np.array([0.5, 0.5, 0.5])
CHANCES = {"b": [0.0, 0.25, 1.0], "a": [1.0, 0.75, 0.0]}
# f is 0.2 in every row, and m · t is -0.2, -0.1 and 0.2.
EXPECTED = [1.0, 0.75, 0.0]


def read_chances(given, groups):
    return np.column_stack([given[group] for group in groups])


class Blend(Ramp):
    """A row's threshold is the mean of the groups', weighted by its chances of being in them."""

    reads = RuleInput("group_chances", read_chances)

    def predict(self, scores, membership):
        return np.clip((self.f(scores) - membership @ self.thresholds) / self.gamma, 0, 1)


BLENDED = Policy.of(PLAIN.options, PLAIN.groups, Blend(**vars(PLAIN.rule)), (), ())


def rows_of(true_groups):
    membership = read_chances(CHANCES, BLENDED.groups)
    groups = read_groups(true_groups, (), PLAIN.options.regrouping)
    return Rows.read(SCORES, groups, PLAIN.options.outcome, membership=membership)


def test_a_callers_input_is_read_as_the_rule_declares():
    rows = read_inputs(BLENDED, SCORES, groups=None, group_chances=CHANCES)
    assert predictions(BLENDED, rows) == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    ("policy", "arguments"),
    [(BLENDED, ["group_chances", "groups"]), (PLAIN, ["groups", "group_chances"])],
    ids=["vector", "group"],
)
def test_an_input_that_the_rule_does_not_read_is_refused(policy, arguments):
    with pytest.raises(InputError) as error:
        read_inputs(policy, SCORES, groups=["a", "b", "a"], group_chances=CHANCES)
    assert error.value.arguments == arguments


def test_vectors_of_another_length_are_refused():
    with pytest.raises(InputError) as error:
        read_inputs(BLENDED, SCORES[:2], group_chances=CHANCES)
    assert "group_chances" in error.value.arguments


@pytest.mark.parametrize("true_groups", [["a", "a", "b"], ["b", "unseen", "a"]])
def test_the_true_groups_play_no_part(true_groups):
    rows = rows_of(true_groups)
    assert predictions(BLENDED, rows) == pytest.approx(EXPECTED)
    assert predictions(BLENDED, rows.sample()) == pytest.approx(EXPECTED)
    assert predictions(BLENDED, rows, np.array([2, 1])) == pytest.approx([0.0, 0.75])
    assert BLENDED.rule.predict_sample(rows.sample()) == pytest.approx(EXPECTED)


def test_a_rule_that_reads_the_groups_passes_over_any_vectors():
    rows = dataclasses.replace(rows_of(["b", "b", "a"]), membership=np.full((3, 2), 0.5))
    assert predictions(PLAIN, rows) == pytest.approx([0, 0, 1])
    assert predictions(PLAIN, rows.sample()) == pytest.approx([0, 0, 1])


def test_batches_keep_their_vectors():
    rows = rows_of(["b", "a", "b"])
    gathered, elsewhere = (SampleAccumulator(PLAIN.options.outcome) for _ in range(2))
    gathered.add(rows.take(slice(1)).sample())
    elsewhere.add(rows.take(slice(1, 3)).sample())
    gathered.merge(elsewhere)
    assert predictions(BLENDED, gathered.result()) == pytest.approx(EXPECTED)
    sent = Reservoir.from_bytes(gathered.store.to_bytes())
    assert predictions(BLENDED, sent.as_sample()) == pytest.approx(EXPECTED)


def test_a_row_with_a_vector_is_explained_without_a_group_or_a_ramp():
    rows = read_inputs(BLENDED, SCORES, group_chances=CHANCES)
    positions = BLENDED.positions(rows.groups.levels)
    explanation = explained(BLENDED.rule, positions, rows, np.array(EXPECTED), np.full(3, 0.8))
    assert explanation.decision.tolist() == [1, 0, 0]
    assert explanation.group.tolist() == [None] * 3
    assert explanation.ramp_start is None
