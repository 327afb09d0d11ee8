"""URLs are tested on TensorFlow's in-memory file system."""

import shutil
import sys
import uuid

import pytest
import tensorflow as tf

import rto_tf
from rto_tf.base import files
from tests.support import docs
from tests.support.data import ROOT

GOLDEN = ROOT / "tests/golden"
POLICY = rto_tf.Policy.load(GOLDEN / "policy-v1.json")


@pytest.fixture(params=["ram", "file"])
def store(request, tmp_path):
    return {"ram": f"ram://{uuid.uuid4().hex}", "file": f"file://{tmp_path}"}[request.param]


def test_a_policy_saved_to_a_url_replaces_the_old_one_and_loads(store):
    rto_tf.Policy(thresholds={"a": 0.0}).save(f"{store}/new/p.json")
    POLICY.save(f"{store}/new/p.json")
    assert rto_tf.Policy.load(f"{store}/new/p.json") == POLICY
    assert tf.io.gfile.listdir(f"{store}/new") == ["p.json"]


def test_a_sketch_goes_to_a_url_and_back(store):
    sketch = rto_tf.Sketch.load(GOLDEN / "sketch-v1.bin")
    sketch.save(f"{store}/scores.sketch")
    assert rto_tf.Sketch.load(f"{store}/scores.sketch").to_bytes() == sketch.to_bytes()


@pytest.mark.parametrize("inside", ["policy.json", "assets.extra/rto_policy.json"])
def test_a_folder_gives_the_policy_in_it(store, tmp_path, inside):
    for folder in (f"{store}/a", f"{store}/b/", tmp_path / "c"):
        POLICY.save(files.join(folder, inside))
        assert rto_tf.Policy.load(folder) == POLICY


def test_a_url_fails_as_a_local_path_does(store):
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        rto_tf.Policy.load(f"{store}/absent.json")
    POLICY.save(f"{store}/folder/other.json")
    with pytest.raises(ValueError, match="is a folder"):
        POLICY.save(f"{store}/folder")
    with pytest.raises(ValueError, match="is a folder with no"):
        rto_tf.Policy.load(f"{store}/folder")
    with pytest.raises(ValueError, match="over the limit"):
        files.read_bytes(f"{store}/folder/other.json", 10)


def test_a_scheme_that_tensorflow_lacks_is_named():
    with pytest.raises(ValueError, match="a package that adds nowhere://"):
        rto_tf.Policy.load("nowhere://bucket/policy.json")


def test_a_local_path_loads_no_tensorflow(tmp_path):
    shutil.copy(GOLDEN / "policy-v1.json", tmp_path / "policy.json")
    code = (
        "import sys, rto_tf; rto_tf.Policy.load('.').save('a'); print('tensorflow' in sys.modules)"
    )
    assert docs.run([sys.executable, "-c", code], tmp_path) == "False\n"
