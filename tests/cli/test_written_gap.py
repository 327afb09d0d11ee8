import json
import re

import numpy as np
import pandas as pd
import pytest

import rto_tf
from rto_tf.cli import input_file
from rto_tf.cli.tables import column_store

pytestmark = pytest.mark.filterwarnings("ignore:The policy leaves")

APPLY = "apply policy.json rows.csv --score score -o out.csv"
OVER = "clearly over what the policy allows"


def people(seed, lift=1.0, count=3000):
    rng = np.random.default_rng(seed)
    sex = rng.choice(["F", "M"], count)
    degree = rng.choice(["school", "some"], count)
    x = rng.normal(-1, 1, count) + lift * (sex == "M") + 1.5 * (degree == "some")
    score = 1 / (1 + np.exp(-x))
    columns = {"score": score, "sex": sex, "degree": degree, "id": np.arange(count)}
    return pd.DataFrame({**columns, "label": 1 * (rng.random(count) < score)})


def applied(run, rows, flags=""):
    rows.to_csv("rows.csv", index=False)
    return run(f"{APPLY} {flags}").stderr


@pytest.mark.parametrize(
    ("options", "flags", "name"),
    [
        ({"epsilon": 0.02}, "--key id", "gap"),
        ({"epsilon": 0.02, "within": ["degree"]}, "--key id", "gap"),
        ({"min_ratio": 0.7}, "--key id", "ratio"),
        (
            {"criterion": "true_positive_rate_parity"},
            "--key id --label label",
            "true_positive_rate_gap",
        ),
        ({"score_type": "regression"}, "", "gap"),
        ({"score_type": "regression", "criterion": "distribution_parity"}, "", None),
    ],
)
def test_the_gap_is_that_of_the_file_and_a_retrained_model_is_noticed(
    run, monkeypatch, options, flags, name
):
    monkeypatch.setattr(column_store, "BATCH_ROWS", 1100)
    rows = people(0)
    features = ["sex", *options.get("within", [])]
    labels = rows.label if "--label" in flags else None
    policy = rto_tf.fit(rows.score, rows[features], labels=labels, **options)
    policy.save("policy.json")
    assert OVER not in applied(run, people(1), flags)
    said = applied(run, people(1, lift=3), flags)
    assert OVER in said
    out = pd.read_csv("out.csv")
    if name is None:
        expected = rto_tf.audit(policy, out.score, out.sex).gap
    else:
        given = {"within": policy.within, "score_type": options.get("score_type")}
        written = out.get("rto_decision", out.rto_prediction)
        labels = None if labels is None else out.label
        expected = getattr(rto_tf.measure(written, out[features], labels, **given), name)
    assert float(re.search(r" is (\S+), with 95%", said)[1]) == pytest.approx(expected, rel=1e-3)


def test_rows_that_cannot_show_the_gap_give_no_figure(run):
    rows = people(0)
    rto_tf.fit(rows.score, rows.sex, labels=rows.label, criterion="equalized_odds").save(
        "policy.json"
    )
    assert "No gap is shown, as the policy compares error rates" in applied(run, rows)
    assert "do not hold two groups" in applied(run, rows[rows.sex == "F"], "--label label")
    assert "do not hold two groups" in applied(run, rows.assign(sex=None), "--label label")


def test_weights_and_repeated_people_raise_no_false_alarm(run, monkeypatch):
    rows = people(0)
    rows["weight"] = np.where((rows.sex == "F") & (rows.score > 0.5), 4, 1)
    rto_tf.fit(rows.score, rows.sex, sample_weight=rows.weight).save("policy.json")
    assert OVER in applied(run, rows)
    assert OVER not in applied(run, rows, "--weight weight")
    monkeypatch.setattr(column_store, "BATCH_ROWS", 100)
    log = pd.concat([rows[:20]] * 100)
    assert OVER in applied(run, log)
    assert OVER not in applied(run, log, "--key id")


@pytest.mark.parametrize("batch_rows", [10_000, 1500], ids=["one batch", "several batches"])
def test_a_few_people_of_many_rows_give_the_bounds_of_measure(run, monkeypatch, batch_rows):
    monkeypatch.setattr(column_store, "BATCH_ROWS", batch_rows)
    monkeypatch.setattr(input_file, "MAX_EXACT_ROWS", batch_rows)
    fit_rows = people(0)
    rto_tf.fit(fit_rows.score, fit_rows.sex).save("policy.json")
    persons = people(1, count=7010)
    # Shuffled, so that each of the ten has rows in every batch.
    rows = pd.concat([persons[:7000], *[persons[7000:]] * 300]).sample(frac=1, random_state=0)

    said = applied(run, rows, "--key id")
    gap, lower, upper = re.search(
        r" is (\S+), with 95% bounds of (\S+) and (\S+)\. ", said
    ).groups()
    measure = "measure out.csv --decision rto_decision --group sex --max-gap 1 --json"
    by_person, by_row = (
        json.loads(run(f"{measure} {flags}").stdout)["verdict"]["limits"]["max_gap"]
        for flags in ("--key id", "")
    )
    expected = [by_person[name] for name in ("estimate", "lower", "upper")]
    assert [float(gap), float(lower), float(upper)] == pytest.approx(expected, rel=1e-3)
    assert by_person["upper"] - by_person["estimate"] > 4 * (by_row["upper"] - by_row["estimate"])


def test_the_bound_for_tiers_allows_for_every_cutoff_as_that_of_measure_does(run):
    rows = people(0)
    rto_tf.fit(rows.score, rows.sex, cutoff=[0.3, 0.6]).save("policy.json")
    upper = re.search(r"bounds of \S+ and (\S+)\. ", applied(run, people(1), "--key id"))[1]
    out = pd.read_csv("out.csv")
    tiers = {"ordered": True, "outcome_names": ["0", "1", "2"]}
    expected = rto_tf.measure(out.rto_decision, out.sex, **tiers).gap_bound
    assert float(upper) == pytest.approx(expected, rel=1e-3)
