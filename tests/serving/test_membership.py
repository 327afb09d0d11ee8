"""A rule that reads a vector for each row needs nothing of an export but its twin."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from rto_tf import Policy, RTOWarning, append_to_saved_model
from rto_tf.base.messages import InputError
from rto_tf.graph import rules
from rto_tf.policy.options import Options
from rto_tf.rules.draws import draws
from rto_tf.rules.ramp import Ramp
from rto_tf.rules.rule import RuleInput
from rto_tf.serving.session import Session
from tests.serving.models import export_function, serve_instead
from tests.serving.records import replay

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::rto_tf.RTOWarning")]

# f is 0.2 where x is 0.5, and m · t is -0.2, -0.1, 0 and 0.2. The last vector cannot be used.
X = np.full(5, 0.5, "float32")
CHANCE_OF_B = np.array([0, 0.25, 0.5, 1, np.nan], "float32")
H = np.array([1, 0.75, 0.5, 0, np.nan])
KEYS = np.array(["k1", "k2", "k3", "k4", "k5"], object)


class Blend(Ramp):
    """A row's threshold is the mean of the groups', weighted by its chances of being in them."""

    reads = RuleInput("group_chances", lambda given, groups: np.asarray(given))

    def predict(self, scores, membership):
        return np.clip((self.f(scores) - membership @ self.thresholds) / self.gamma, 0, 1)


def blend_twin(blend, arrays, scores, membership, valid):
    thresholds = tf.linalg.matvec(membership, rules.constant(arrays["thresholds"][:-1]))
    rise = tf.add_n([rules.f_of(scores, blend), -thresholds])
    return rise / rules.constant(blend.gamma)


@pytest.fixture
def policy(monkeypatch):
    blank_rule = property(lambda options: Blend(**vars(options.goal.ramp)))
    monkeypatch.setattr(Options, "blank_rule", blank_rule)
    monkeypatch.setitem(rules._TWINS, Blend, blend_twin)
    return Policy(thresholds={"a": -0.2, "b": 0.2}, gamma=0.4, unknown_group="error")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A source that returns the chances and one that takes them, each with a request."""

    def returning(x, b):
        return {"score": tf.clip_by_value(x, 0, 1), "group_chances": tf.stack([1 - b, b], 1)}

    def taking(x, group_chances):
        return {"score": tf.clip_by_value(x, 0, 1)}

    folder = tmp_path_factory.mktemp("sources")
    chances = tf.TensorSpec([None, 2], name="group_chances")
    return {
        "output": (
            export_function(folder / "output", returning, "x", "b"),
            {"x": X, "b": CHANCE_OF_B, "id": KEYS},
        ),
        "input": (
            export_function(folder / "input", taking, "x", chances),
            {"x": X, "group_chances": np.c_[1 - CHANCE_OF_B, CHANCE_OF_B], "id": KEYS},
        ),
    }


def decisions_of(policy):
    return np.where(np.isnan(H), -1, draws(len(H), KEYS, policy.decision_seed) < H)


@pytest.mark.parametrize("place", ["output", "input"])
def test_an_export_reads_the_vectors_and_asks_for_no_group(policy, sources, place, fair):
    source, request = sources[place]
    append_to_saved_model(source, fair, policy, key_feature="id")
    with Session(fair) as session:
        outputs = session.run(request)
    assert_allclose(outputs["rto_prediction"], H, atol=1e-12)
    assert_array_equal(outputs["rto_decision"], decisions_of(policy))
    assert_array_equal(outputs["rto_known_group"], [True, True, True, True, False])
    assert len(replay(fair)) == 1


def test_the_decision_replaces_the_score(policy, sources, fair):
    source, request = sources["output"]
    with pytest.warns(RTOWarning) as warnings:
        append_to_saved_model(source, fair, policy, key_feature="id", mode="replace")
    ours = [each.message for each in warnings if each.category is RTOWarning]
    assert [warning.fields["added"] for warning in ours] == [["id"]]
    with Session(fair) as session:
        scores = session.run(request)["score"]
    assert_array_equal(scores, np.where(np.isnan(H), np.nan, decisions_of(policy)))


def test_verification_refuses_a_graph_with_other_thresholds(policy, sources, fair, monkeypatch):
    serve_instead(monkeypatch, lambda right: right.replace(thresholds={"a": 0.2, "b": -0.2}))
    source, _ = sources["output"]
    with pytest.raises(InputError) as error:
        append_to_saved_model(source, fair, policy)
    assert error.value.fields["fault"].fields == {"name": "rto_prediction"}


def test_a_source_without_the_vectors_is_refused(policy, identity, fair):
    with pytest.raises(InputError) as error:
        append_to_saved_model(identity, fair, policy)
    assert error.value.fields["name"] == "group_chances"
    assert error.value.fields["available"] == ["score", "x"]


def test_vectors_of_another_width_are_refused(policy, sources, fair):
    three = policy.replace(thresholds={"a": 0.0, "b": 0.1, "c": 0.2})
    source, _ = sources["input"]
    with pytest.raises(InputError) as error:
        append_to_saved_model(source, fair, three)
    assert error.value.fields["width"] == 3


def test_group_features_are_refused(policy, identity, fair):
    with pytest.raises(InputError) as error:
        append_to_saved_model(identity, fair, policy, group_features=["sex"])
    assert error.value.arguments == ["group_chances", "group_features"]
