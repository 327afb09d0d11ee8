"""Plain cutoffs and `assurance`, from each way of fitting to what an export answers."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rto_tf
from rto_tf.serving.session import Session
from tests.serving.models import UNITS, export_function, keras_fit, rows_in, with_rows_at_cutoffs

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:On trial requests")]


def exported_both_ways(folder, rows, **options):
    """Returns `rto_tf.fit`'s policy, and exports of a Keras fit that was saved and of `adapt`."""
    policy = rto_tf.fit(rows["x"], {"sex": rows["sex"]}, **options)
    keras_fit(rows, **options).save(folder / "fair.keras")
    model = keras.models.load_model(folder / "fair.keras")
    layer = rto_tf.RTOLayer(**options)
    layer.adapt(rows["x"], {"sex": rows["sex"]})
    assert model.rto_layer.to_policy() == layer.to_policy() == policy
    model.export(folder / "keras")
    source = export_function(folder / "base", lambda x: x, "x")
    rto_tf.append_to_saved_model(source, folder / "appended", layer.to_policy())
    return policy, [folder / "keras", folder / "appended"]


@pytest.mark.parametrize("score_type", UNITS)
def test_plain_cutoffs_copied_from_the_table_decide_as_python_and_exports_do(tmp_path, score_type):
    options, rows = rows_in(score_type)
    policy, exports = exported_both_ways(tmp_path, rows, gamma=0, epsilon=0.02, **options)
    rows, copied = with_rows_at_cutoffs(rows, policy)
    assert all(0 < near.sum() < 7 for near in copied[-14:].reshape(2, 7))
    assert_array_equal(policy.decide(rows["x"], rows["sex"]), copied)
    for folder in exports:
        with Session(folder) as session:
            answers = session.run(rows)
        assert_array_equal(answers["rto_prediction"], copied)
        assert_array_equal(answers["rto_decision"], copied)


def test_exports_keep_the_margin_that_assurance_left(tmp_path):
    options, rows = rows_in("probability")
    policy, exports = exported_both_ways(tmp_path, rows, epsilon=0.1, assurance=0.95, **options)
    for folder in exports:
        with Session(folder) as session:
            h = session.run(rows)["rto_prediction"]
        assert_allclose(h, policy.predict(rows["x"], rows["sex"]), atol=1e-9)
        assert 0.02 < np.ptp([h[rows["sex"] == sex].mean() for sex in policy.groups]) < 0.08
        assert rto_tf.Policy.load(folder).assurance == 0.95
