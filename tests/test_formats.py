"""The files of format version 2 open whole, and damaged ones get a clear error."""

import hashlib
import json
import shutil

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rto_tf
from rto_tf import Policy, Sketch
from rto_tf.core.attachments import attachments_in
from rto_tf.serving.session import Session
from tests.support import fuzz
from tests.support.golden import GOLDEN, assert_holds

ODDS = Policy.load(GOLDEN / "policy-odds-v2.json")
POLICIES = sorted(GOLDEN.glob("policy-*-v2.json"))
GROUPS = {"age": ([20] * 4 + [39.5] * 4) * 25, "sex": (["Female"] * 4 + ["M"] * 4) * 25}
ROWS = [125, 450, 700, 950] * 50, GROUPS, [0, 1, 0, 1] * 50

# By hand from the file: h = (score / 500 - 0.9375 - threshold) / width.
REQUEST = {
    "x": np.array([[0, 468.75], [0, 562.5], [0, 500], [0, 500]], "float32"),
    "age": np.array([39.9, 18, 40, 40], "float32"),
    "sex": np.array(["Female", "M", "F", "M"], object),
    "id": np.array(list("abcd"), object),
}
H, KNOWN = [0.5, 0.25, 0.5, 0.5], [True, True, True, False]
pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")


def test_the_policies_give_their_hand_worked_answers():
    assert_allclose(ODDS.predict(REQUEST["x"][:, 1], REQUEST), H)
    assert (ODDS.favourable, ODDS.within, ODDS.metadata) == ("low", ("age",), {"model": "v7"})
    curves = Policy.load(GOLDEN / "policy-curves-v2.json")
    assert_allclose(curves.predict([5, 12, 2, -9], list("aabb")), [5, 10, 2, -2])
    ratio = Policy.load(GOLDEN / "policy-ratio-v2.json")
    # With level_up, the ramp of an unseen group ends at the cutoff.
    assert_allclose(ratio.predict([0.375, 0.4875], ["a", "unseen"]), [0.5, 0.5])
    assert (ratio.min_ratio, ratio.criterion) == (0.8, "true_positive_rate_parity")


@pytest.mark.parametrize("path", POLICIES, ids=lambda path: path.name)
def test_a_policy_is_written_back_byte_for_byte(path):
    assert Policy.load(path).to_json().encode() == path.read_bytes()


def test_the_sketch_holds_its_rows_and_its_regrouping():
    sketch = Sketch("points", (0, 1000), 100, regroup=ODDS.regroup)
    sketch.update(*ROWS)
    assert Sketch.load(GOLDEN / "sketch-v2.bin").to_bytes() == sketch.to_bytes()


def test_the_json_of_an_audit_and_of_a_measurement_keeps_every_field():
    decisions = np.greater(ROWS[0], ([400] * 4 + [800] * 4) * 25)
    for name, found in {
        "audit-v2.json": rto_tf.audit(ODDS, *ROWS, held_out=True),
        "measurement-v1.json": rto_tf.measure(decisions, GROUPS["sex"], ROWS[2]),
    }.items():
        assert_holds(found.to_dict(), json.loads((GOLDEN / name).read_text(encoding="utf-8")))


@pytest.mark.slow
def test_the_keras_file_its_weights_and_the_export_serve_the_policy():
    fair = keras.saving.load_model(GOLDEN / "model-v2.keras")
    answers = [fair.predict(REQUEST, verbose=0)]
    fair.set_weights([np.zeros(weight.shape) for weight in fair.weights])
    fair.load_weights(GOLDEN / "model-v2.weights.h5")
    assert fair.rto_layer.to_policy() == Policy.load(GOLDEN / "export-v2") == ODDS
    with Session(GOLDEN / "export-v2") as session:
        answers.append(session.run(REQUEST))
    decisions = ODDS.decide(REQUEST["x"][:, 1], REQUEST, REQUEST["id"])
    for outputs in answers:
        assert_allclose(outputs["risk_prediction"].ravel(), H)
        assert_array_equal(outputs["risk_known_group"].ravel(), KNOWN)
        assert_array_equal(outputs["risk_decision"].ravel(), decisions)


@pytest.mark.parametrize("path", POLICIES, ids=lambda path: path.name)
@fuzz.capped()
def test_a_damaged_policy_is_the_right_one_or_gets_a_clear_error(path):
    content, policy = path.read_bytes(), Policy.load(path)
    edited = {**json.loads(content), "sha256": None}
    refusals = []
    for text in [*fuzz.damaged_bytes(content, 1500), *map(json.dumps, fuzz.damaged_json(edited))]:
        try:
            found = Policy.from_json(text)
        except ValueError as error:
            refusals.append(str(error))
        else:
            # With no checksum, any policy that is accepted must be whole and usable.
            assert found == (
                policy if isinstance(text, bytes) else Policy.from_json(found.to_json())
            )
            assert np.isfinite(found.rule.predict(np.array([0.5]), np.array([0]))).all()
            assert found.id in str(found)
    assert len(refusals) > 1400
    assert all(message.startswith("The policy") for message in refusals)


@fuzz.capped()
def test_a_sketch_with_a_wrong_header_under_a_right_checksum_is_refused_or_usable():
    line, _, arrays = (GOLDEN / "sketch-v2.bin").read_bytes()[:-32].partition(b"\n")
    refused = 0
    for header in fuzz.damaged_json(json.loads(line)):
        body = json.dumps(header).encode() + b"\n" + arrays
        try:
            sketch = Sketch.from_bytes(body + hashlib.sha256(body).digest())
            assert len(rto_tf.fit_sketch(sketch, cutoff=500).thresholds) == 2
        except rto_tf.core.messages.InputError:
            refused += 1
    assert refused > 200


@fuzz.capped()
def test_a_damaged_record_of_a_policys_score_is_refused_or_usable(tmp_path):
    shutil.copytree(GOLDEN / "export-v2/assets.extra", tmp_path / "assets.extra")
    path = tmp_path / "assets.extra/risk_score.json"
    path.chmod(0o600)
    refusals = []
    for fields in fuzz.damaged_json(json.loads(path.read_text())):
        path.write_text(json.dumps(fields))
        try:
            ((found, _),) = attachments_in(tmp_path)
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert found.mode in ("add", "replace")
            assert found.column is None or type(found.column) is int
            assert found.key_feature is None or isinstance(found.key_feature, str)
    assert len(refusals) > 70
    assert all("risk_score.json" in message for message in refusals)
