import json

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from rto_tf.serving.session import Session
from tests.support.docs import blocks

PAGE = "docs/serving.md"


@pytest.mark.slow
def test_the_page_publishes_a_version_that_gives_the_answer_shown(page):
    folder, names = page
    (config,) = text_format.Parse(
        *blocks(PAGE, "protobuf"), ModelServerConfig()
    ).model_config_list.config
    (version,) = config.model_version_policy.specific.versions
    (instance,) = json.loads(*blocks(PAGE, "json"))["instances"]
    (shown,) = json.loads(*blocks(PAGE, "text"))["predictions"]
    over_rest = {name: [value] for name, value in instance.items()}
    over_grpc = {name: tf.make_ndarray(value) for name, value in names["request"].inputs.items()}
    assert names["request"].model_spec.name == config.name
    with Session(folder / config.base_path.lstrip("/") / str(version)) as session:
        for inputs in (over_rest, over_grpc):
            answer = session.run(inputs)
            assert {
                name: np.round(value[0].astype(float), 3).tolist() for name, value in answer.items()
            } == shown
