from pathlib import Path

import rto_tf
from tests.cli.samples import prepare, scored


def test_show_prints_every_groups_rule(run):
    _, policy = prepare(scored(6000, groups=[f"g{k}" for k in range(60)]))
    lines = run("show policy.json").stdout.splitlines()
    assert [line.split()[0] for line in lines if "  g" in line][1:] == list(policy.thresholds)


def test_show_json_prints_a_policy_file(run):
    _, policy = prepare()
    assert rto_tf.Policy.from_json(run("show policy.json --json").stdout_bytes) == policy


def test_a_folder_with_no_policy_is_explained(run):
    Path("model").mkdir()
    assert "a SavedModel that rto-tf exported" in run("show model", code=2).stderr
