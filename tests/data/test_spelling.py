import numpy as np
import pytest

import rto_tf
from rto_tf.data.spelling import tidied
from tests.support.golden import GOLDEN
from tests.support.problems import biased_rows

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

SCORES, SEXES, _ = biased_rows(2000)
PADDED = np.char.add(" ", SEXES.astype(str))


def test_hand_worked_spellings():
    changed = {" F\t": "F", "1.0": "1", "-20,00 ": "-20", "TRUE": "1", "e\u0301": "\xe9"}
    assert {text: tidied(text) for text in changed} == changed
    kept = ["f", "01", "1.000", "1.5", "a  b", "\xa0F", "\xea\u0301"]
    assert list(map(tidied, kept)) == kept


def test_a_fit_takes_every_spelling_for_one_group():
    policy = rto_tf.fit(SCORES, SEXES)
    mixed = np.where(np.arange(2000) % 2, SEXES, PADDED)
    sketch = rto_tf.Sketch()
    sketch.update(SCORES, mixed)
    assert rto_tf.fit(SCORES, mixed) == policy
    assert rto_tf.fit_sketch(sketch).groups == policy.groups
    np.testing.assert_array_equal(policy.predict(SCORES, PADDED), policy.predict(SCORES, SEXES))


def test_exact_spelling_keeps_the_spaces_and_has_another_id():
    assert rto_tf.fit(SCORES, PADDED, group_spelling="exact").groups == (" Female", " Male")
    exact = rto_tf.fit(SCORES, SEXES, group_spelling="exact")
    assert not exact.known(PADDED).any()
    assert exact.id != rto_tf.fit(SCORES, SEXES).id


def test_a_group_that_is_written_by_hand_is_matched_as_written():
    policy = rto_tf.Policy(thresholds={" F": 0.1, "M": 0.2})
    assert (policy.group_spelling, policy.known([" F", "F"]).tolist()) == ("exact", [True, False])


def test_a_merge_and_a_missing_value_may_be_spelled_as_the_rows_are():
    groups = np.where(np.arange(2000) < 100, " 9.0", PADDED)
    policy = rto_tf.fit(SCORES, groups, regroup={"sex": {" Male": "M"}}, missing_values=["9.0"])
    assert (policy.groups, policy.regroup) == (("Female", "M"), {"sex": {" Male": "M"}})


@pytest.mark.parametrize("name", ["policy-unknown-v1", "policy-ratio-v2", "policy-cutoffs-v3"])
def test_a_stored_policy_reads_groups_and_keys_as_it_did(name):
    policy = rto_tf.Policy.load(GOLDEN / f"{name}.json")
    assert (policy.group_spelling, policy.no_key) == ("exact", None)
    assert set(policy.missing_values) <= {"unknown", "?"}
    assert not policy.known([f" {group}" for group in policy.groups]).any()
