"""Exports that a release wrote still open, and still give the same answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rto_tf.policy.policy import Policy
from rto_tf.serving.append import append_to_saved_model
from rto_tf.serving.session import Session
from tests.serving.records import replay
from tests.support.data import ROOT

GOLDEN = ROOT / "tests/golden"


def test_an_export_of_format_1_holds_its_policy_and_answers_as_it_does():
    policy = Policy.load(GOLDEN / "export-v1")
    assert policy == Policy.load(GOLDEN / "policy-v1.json")
    rows = {
        "p": np.linspace(0.2, 0.5, 400, dtype="float32"),
        "sex": np.array(["Female", "Male"] * 200, dtype=object),
        "region": np.ones(400, dtype="int64"),
        "id": np.arange(400).astype(str).astype(object),
    }
    with Session(GOLDEN / "export-v1") as session:
        answer = session.run(rows)
    # By hand from the file: h = (2 (p - 0.4) + 0.05 - t) / 0.1, with t = -0.25 and 0.125.
    h = np.clip((2 * rows["p"].astype(float) - 0.75 - [-0.25, 0.125] * 200) / 0.1, 0, 1)
    assert_allclose(answer["rto_prediction"], h, atol=1e-9)
    assert_array_equal(answer["rto_decision"], policy.decide(rows["p"], rows, rows["id"]))
    assert len(replay(GOLDEN / "export-v1")) == 1


def test_it_takes_no_second_policy_on_its_score(fair):
    with pytest.raises(ValueError, match="already has a policy appended"):
        append_to_saved_model(GOLDEN / "export-v1", fair, Policy.load(GOLDEN / "policy-v1.json"))
