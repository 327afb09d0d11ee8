"""Base models of many shapes, each with the rows that it takes and those for its appended model."""

import dataclasses
from typing import Any

import keras
import numpy as np
import pandas as pd

ROWS = 320


@dataclasses.dataclass(frozen=True)
class Case:
    """
    Attributes:
        base_inputs, inputs: What the base model's `predict` takes, and what the appended one does.
        request: What the export takes.
        named: For a model that must be refused, the word by which the error names the cause.
    """

    model: keras.Model
    base_inputs: Any
    inputs: Any
    request: dict[str, Any] | None = None
    named: str | None = None


class Draws:
    """Columns that differ from each other, and a head that weighs each of them differently."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.sex = self.random.integers(0, 2, ROWS)
        self.text = np.where(self.sex, "M", "F")

    def column(self, width=1):
        return self.random.normal(self.sex[:, None] - 0.5, 1, (ROWS, width)).astype("float32")

    def head(self):
        seed = int(self.random.integers(2**30))
        initializer = keras.initializers.RandomUniform(0.2, 1.2, seed)
        return keras.layers.Dense(1, "sigmoid", kernel_initializer=initializer)

    def functional(self, inputs):
        parts = keras.tree.flatten(inputs)
        joined = keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
        return keras.Model(inputs, self.head()(joined))

    def subclassed(self, cls, inputs, **more):
        model = cls(self.head())
        model(inputs, **more)
        return model


class Plain(keras.Model):
    def __init__(self, head):
        super().__init__()
        self.head = head

    def call(self, inputs):
        return self.head(keras.ops.concatenate(keras.tree.flatten(inputs), 1))


class WithBonus(Plain):
    def call(self, inputs):
        return self.head(inputs["x"] + inputs.get("bonus", 0.0))


class WithOffset(Plain):
    def call(self, inputs, offset=0.0, training=False):
        return self.head(inputs + offset)


class NeedsOffset(Plain):
    def call(self, inputs, offset):
        return self.head(inputs + offset)


class Recalibrates(Plain):
    def predict_step(self, data):
        return super().predict_step(data) ** 2


class OnlyLogs(Plain):
    def predict_step(self, data):
        return self(keras.utils.unpack_x_y_sample_weight(data)[0], training=False)


class OwnPredict(Plain):
    def predict(self, x):
        return 0.5 * super().predict(x, verbose=0)


def list_inputs(draws):
    widths = draws.random.integers(1, 4, draws.random.integers(2, 5)).tolist()
    columns = {f"x{len(widths) - k}": draws.column(width) for k, width in enumerate(widths)}
    model = draws.functional([keras.Input(x.shape[1:], name=name) for name, x in columns.items()])
    base_inputs = list(columns.values())
    return Case(model, base_inputs, [*base_inputs, draws.text], columns | {"sex": draws.text})


def dict_inputs(draws):
    columns = {str(name): draws.column() for name in draws.random.permutation(["c", "a", "b"])}
    model = draws.functional({name: keras.Input((1,), name=name) for name in columns})
    inputs = {"sex": draws.text, **dict(reversed(columns.items()))}
    return Case(model, columns, inputs, inputs)


def _nested(draws, make):
    people = [str(name) for name in draws.random.permutation(["applicant", "partner"])]
    columns = {person: {"income": draws.column()} for person in people}
    columns[people[0]]["age"] = draws.column(2)
    request = {f"{person}_income": columns[person]["income"] for person in people}
    request |= {"age": columns[people[0]]["age"], "sex": draws.text}
    inputs = request if draws.random.random() < 0.3 else columns | {"sex": draws.text}
    return Case(make(columns), columns, inputs, request)


def nested_namesakes(draws):
    def make(columns):
        inputs = keras.tree.map_structure(lambda x: keras.Input(x.shape[1:]), columns)
        return draws.functional(inputs)

    return _nested(draws, make)


def subclassed_nested(draws):
    return _nested(draws, lambda columns: draws.subclassed(Plain, columns))


def subclassed_list(draws):
    columns = [draws.column(), draws.column(2)]
    request = {"inputs_0": columns[0], "inputs_1": columns[1], "sex": draws.text}
    return Case(draws.subclassed(Plain, columns), columns, [*columns, draws.text], request)


def _frame(draws):
    frame = pd.DataFrame(draws.column(2), columns=["income", "age"]).assign(sex=draws.sex)
    return frame[draws.random.permutation(frame.columns)]


def frame_with_the_group_as_a_feature(draws):
    frame = _frame(draws)
    model = draws.functional(keras.Input((3,), name="x"))
    return Case(model, frame, frame, {"x": frame.to_numpy("float32"), "sex": draws.sex})


def frame_with_a_text_group(draws):
    frame = _frame(draws).assign(sex=draws.text)
    features = frame.drop(columns="sex")
    model = draws.functional(keras.Input((2,), name="x"))
    return Case(model, features, frame, {"x": features.to_numpy(), "sex": draws.text})


def frame_with_the_label_left_in(draws):
    frame = _frame(draws)
    model = draws.functional(keras.Input((3,), name="x"))
    return Case(model, frame, frame.assign(label=1), named="label")


def _lone(draws, cls, named=None, **more):
    x = draws.column(int(draws.random.integers(1, 4)))
    inputs = {"inputs": x, "sex": draws.text}
    return Case(draws.subclassed(cls, x, **more), x, inputs | more, inputs, named)


def unused_call_argument(draws):
    return _lone(draws, WithOffset)


def passed_call_argument(draws):
    return _lone(draws, WithOffset, "offset", offset=draws.column())


def needed_call_argument(draws):
    return _lone(draws, NeedsOffset, "offset", offset=draws.column())


def input_that_the_first_call_lacked(draws):
    columns = {"x": draws.column(), "bonus": draws.column()}
    model = draws.subclassed(WithBonus, {"x": columns["x"]})
    return Case(model, columns, columns | {"sex": draws.text}, named="bonus")


def harmless_predict_step(draws):
    return _lone(draws, OnlyLogs)


def recalibrating_predict_step(draws):
    return _lone(draws, Recalibrates, "predict_step")


def own_predict(draws):
    return _lone(draws, OwnPredict, "predict")


SHAPES = [
    nested_namesakes,
    frame_with_the_group_as_a_feature,
    harmless_predict_step,
    recalibrating_predict_step,
    frame_with_the_label_left_in,
    passed_call_argument,
    needed_call_argument,
    input_that_the_first_call_lacked,
    own_predict,
    subclassed_nested,
    list_inputs,
    dict_inputs,
    subclassed_list,
    frame_with_a_text_group,
    unused_call_argument,
]
