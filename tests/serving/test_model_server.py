"""Exports run in a real tensorflow_model_server, which these tests start on this machine."""

import base64
import http.client
import json
import shutil
import socket
import subprocess
import time

import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from rto_tf.serving.append import append_to_saved_model
from tests.serving.models import BY_SEX, CROSSED, export_function, parse, people, serialized
from tests.support.docs import blocks

PROGRAM = shutil.which("tensorflow_model_server")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(PROGRAM is None, reason="tensorflow_model_server is not on PATH"),
]


def free_ports():
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return one.getsockname()[1], two.getsockname()[1]


def call(port, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request(
            "POST" if body else "GET", f"/v1/models/{path}", body and json.dumps(body)
        )
        return json.load(connection.getresponse())
    finally:
        connection.close()


@pytest.fixture
def serve(tmp_path):
    """Starts a server, waits for the named model, and returns its gRPC and REST ports."""
    servers = []

    def start(name, config):
        grpc_port, rest_port = free_ports()
        (tmp_path / "models.config").write_text(config)
        flags = [f"--port={grpc_port}", f"--rest_api_port={rest_port}"]
        servers.append(
            subprocess.Popen([PROGRAM, *flags, f"--model_config_file={tmp_path}/models.config"])
        )
        for _ in range(600):
            assert servers[-1].poll() is None, "the server stopped"
            try:
                if "AVAILABLE" in str(call(rest_port, name)):
                    return grpc_port, rest_port
            except OSError:
                pass
            time.sleep(0.1)
        pytest.fail("the model did not load")

    yield start
    for server in servers:
        server.kill()
        server.wait()


def config_for(version):
    model = f'name: "fair" base_path: "{version.parent}" model_platform: "tensorflow"'
    return f"model_config_list {{ config {{ {model} }} }}"


def test_the_page_gets_its_answer_over_rest_and_grpc(page, serve):
    folder, names = page
    (config,), (body,) = blocks("docs/serving.md", "protobuf"), blocks("docs/serving.md", "json")
    grpc_port, rest_port = serve("loans", config.replace("/models", f"{folder}/models"))
    assert call(rest_port, "loans:predict", json.loads(body))["predictions"][0]["rto_decision"] == [
        1
    ]
    assert names["decide"](f"127.0.0.1:{grpc_port}") == 1


@pytest.mark.parametrize("kind", ["keras3", "keras2"])
def test_tf_examples_get_the_policys_answers(appended, serve, kind):
    _, port = serve("fair", config_for(appended(kind, CROSSED)))
    rows = people(100)
    records = [{"b64": base64.b64encode(record).decode()} for record in serialized(rows)]
    answer = call(port, "fair:predict", {"inputs": records})["outputs"]
    scores = answer["score"]
    assert_allclose(tf.squeeze(answer["rto_prediction"]), CROSSED.predict(scores, rows), atol=1e-5)
    assert_array_equal(tf.squeeze(answer["rto_decision"]), CROSSED.decide(scores, rows, rows["id"]))


def test_a_regress_call_gets_the_decision_after_replace(serve, tmp_path, fair):
    inputs = tf.TensorSpec([None], tf.string, name="inputs")
    base = export_function(
        tmp_path / "base", lambda x: {"outputs": tf.sigmoid(parse(x)["income"])}, inputs
    )
    append_to_saved_model(base, fair, BY_SEX, mode="replace")
    _, port = serve("fair", config_for(fair))
    examples = [{"income": income, "city": "Oslo", "sex": "F"} for income in (-5.5, 5.5)]
    assert call(port, "fair:regress", {"examples": examples}) == {"results": [0, 1]}
