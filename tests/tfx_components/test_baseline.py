import numpy as np
import pytest
from tfx.types import Channel, standard_artifacts

import rto_tf
from tests.tfx_components.bench import assert_fails, component, scores_of
from tfx_components import PolicyArtifact

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")


@pytest.fixture(scope="module")
def first(bench):
    """A first run, whose resolver found nothing."""
    return bench.optimize(
        bench.plain, baseline=(None, None), max_changed_share=0.01, in_pipeline=True
    )


def test_the_first_run_has_no_baseline_and_is_blessed(first):
    assert first.blessed
    assert "no baseline yet, so `max_changed_share` was not checked" in first.reason
    assert first.audit["changes"] is None


def test_the_changes_are_those_of_compare_on_the_same_rows(bench, first):
    """The baseline has other scores, groups and draws. The new run has weights and keys."""
    result = bench.optimize(
        bench.weighted,
        ["band"],
        baseline=(bench.plain.model, first.blessing),
        in_pipeline=True,
        key_feature="customer",
        decision_seed=3,
        max_changed_share=0.01,
    )
    rows = bench.rows["eval"]
    given = {"keys": rows["customer"], "sample_weight": rows["weight"]}
    scores = scores_of(rows, "probability")
    expected = rto_tf.compare(first.fitted, result.fitted, scores, rows, **given).to_dict()
    for name in ("groups", "old_groups"):
        for figure in ("rows", "gained", "lost"):
            ours, theirs = (
                [g[figure] for g in x[name]] for x in (result.audit["changes"], expected)
            )
            np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    limit = result.audit["verdict"]["limits"]["max_changed_share"]
    assert [limit["lower"], limit["upper"]] == pytest.approx(expected["interval"], abs=1e-3)
    assert (result.blessed, result.status, limit["status"]) == (0, "breached", "breached")


def test_an_imported_policy_is_applied_to_the_baselines_own_scores(bench, first):
    imported = bench.artifact(PolicyArtifact)
    model = bench.model({"y": "logit"}, shift=0.5)
    old = first.fitted.replace(score_type="logit")
    old.save(f"{imported.uri}/policy.json")
    result = bench.optimize(bench.plain, baseline=(model, imported), in_pipeline=True)
    rows = bench.rows["eval"]
    new_scores = scores_of(rows, "probability")
    expected = rto_tf.compare(old, result.fitted, rows["x"] + 0.5, rows, new_scores=new_scores)
    share = result.blessing.get_float_custom_property("changed_share")
    assert share == pytest.approx(expected.changed_share, abs=1e-5)
    assert share > 0.1
    assert result.blessed


def test_a_policy_and_a_model_that_do_not_belong_together_are_refused(bench, first):
    other = bench.model({"y": "probability"})
    imported = bench.artifact(PolicyArtifact)
    first.fitted.save(f"{imported.uri}/policy.json")
    for message, baseline in [
        ("is not the Trainer's model", (other, first.policy)),
        ("is not the Trainer's model", (other, first.blessing)),
        ("is not the Trainer's model", (first.model, imported)),
        ("another component's blessing", (bench.plain.model, bench.plain.blessing)),
    ]:
        assert_fails(bench, message, bench.plain, baseline=baseline, in_pipeline=True)


def test_half_a_baseline_or_one_with_no_rows_fails_when_the_pipeline_is_defined():
    model = Channel(type=standard_artifacts.Model)
    policy = Channel(type=PolicyArtifact)
    for options in ({"max_changed_share": 0.1}, {"baseline_policy": policy}):
        with pytest.raises(ValueError, match="go together"):
            component(**options)
    with pytest.raises(ValueError, match="no rows to compare"):
        component(baseline_model=model, baseline_policy=policy)
