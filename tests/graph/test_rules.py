"""Each rule's twin agrees with NumPy, from constants and from a layer's weights."""

import numpy as np
import pytest
import tensorflow as tf

from rto_tf import Policy, RTOLayer
from rto_tf.graph.policy import GraphPolicy
from rto_tf.policy.wording import ramp_ends

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")]

SCALES = {
    "probability": {"cutoff": 0.3},
    "margin": {"score_type": "margin"},
    "points": {"score_type": "points", "score_range": (300, 850), "cutoff": 660},
    "logit": {"score_type": "logit"},
}


def with_steps(**options):
    """Forty groups with a step, one with a ramp, and a step at the cutoff for all others."""
    thresholds = {str(k): (k - 20.5) / 55 for k in range(41)}
    widths = {group: 0.1 * (group == "0") for group in thresholds}
    unknown = {"threshold": 0.0, "width": 0.0}
    return Policy(thresholds=thresholds, widths=widths, unknown_rule=unknown, **options)


def with_cutoffs(**options):
    return Policy(thresholds={str(k): (k - 20) / 55 for k in range(41)}, gamma=0, **options)


# Beside ramps, a logit's step lies in its sigmoid, whose last digit depends on the library.
@pytest.mark.parametrize(
    ("make", "kind"),
    [*((with_steps, k) for k in SCALES if k != "logit"), *((with_cutoffs, k) for k in SCALES)],
)
def test_the_twin_agrees_exactly_at_and_next_to_a_step(make, kind):
    policy = make(**SCALES[kind])
    steps, _ = ramp_ends(policy.rule_for([*policy.groups, None]))
    groups = np.tile([*policy.groups, "other"], 3)
    constant = GraphPolicy.of(policy)
    layer = RTOLayer.from_policy(policy)
    for dtype in (np.float64, np.float32, *[np.int64] * (kind == "points")):
        at = steps.round().astype(dtype) if dtype is np.int64 else steps.astype(dtype)
        # TensorFlow takes the floats next to 0 for 0.
        apart = 1 if dtype is np.int64 else np.maximum(abs(np.spacing(at)), dtype(1e-30))
        scores = np.concatenate([at - apart, at, at + apart])
        expected = policy.predict(scores, groups)
        assert {0, 1} <= set(expected)
        if policy.gamma == 0:
            np.testing.assert_array_equal(expected, scores > np.tile(steps, 3))
        for answers in (
            lambda s, g: constant.answers(s, [g]).prediction,
            lambda s, g: layer((s, g)),
        ):
            h = tf.function(answers, autograph=False)(tf.constant(scores), tf.constant(groups))
            np.testing.assert_array_equal(h, expected)


def test_a_score_on_a_step_sends_back_no_gradient():
    layer = RTOLayer.from_policy(with_steps())
    scores = tf.constant([0.5])
    with tf.GradientTape() as tape:
        tape.watch(scores)
        h = layer((scores, ["other"]))
    assert tape.gradient(h, scores).numpy().tolist() == [0]


@pytest.mark.parametrize("cutoff", [0.5, 0.3])
def test_float32_logits_next_to_the_cutoff_get_the_base_models_answer_in_an_unknown_group(cutoff):
    policy = Policy(thresholds={"a": 0.1}, score_type="logit", cutoff=cutoff)
    at = np.float32(np.log(cutoff / (1 - cutoff)))
    scores = at + np.float32([-1, 0, 1]) * np.float32(max(abs(np.spacing(at)), 1e-12))
    expected = policy.predict(scores, ["other"] * 3)
    assert (expected[0], expected[2]) == (0, 1)
    np.testing.assert_array_equal(RTOLayer.from_policy(policy)((scores, ["other"] * 3)), expected)
