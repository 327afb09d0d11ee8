"""Sends each input of an appended model to the base model, to the layer, or to both."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError
from rto_tf.data.columns import is_table
from rto_tf.data.regrouping import Bands
from rto_tf.data.values import is_name
from rto_tf.graph.groups import text_of
from rto_tf.layers.compatibility import graph_of
from rto_tf.layers.inputs import is_tensor, value_tensor

# The shape of one row of an input, and its type where that is known.
Spec = tuple[tuple[int | None, ...], str | None]

_MADE_UP_NAME = re.compile(r"(input_layer|keras_tensor)(_\d+)?")


@dataclasses.dataclass(frozen=True)
class Routing:
    """The inputs of an appended model: the base model's, then the groups and the key it lacks.

    Attributes:
        base: The base model's inputs by name, in its order.
        structure: How the base model takes them, with each input's name in its place.
        met: The shape and type in which each input last came.
        aliases: The name that a user gave to an input that has none of its own.
        earlier: The routing of the model's earlier policies.
        optional: The base model's inputs that may be left out.
    """

    base: dict[str, Spec]
    structure: Any
    groups: tuple[str, ...]
    key: str | None
    met: dict[str, Spec] = dataclasses.field(default_factory=dict)
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)
    earlier: "Routing | None" = None
    optional: frozenset[str] = frozenset()

    @property
    def added(self) -> list[str]:
        """The inputs that the base model never sees."""
        earlier = self.earlier.added if self.earlier else []
        names = dict.fromkeys([*earlier, *self.groups, self.key])
        return [name for name in names if name and name not in self.base]

    @property
    def all_groups(self) -> tuple[str, ...]:
        """The inputs that hold a group of any policy."""
        return (self.earlier.all_groups if self.earlier else ()) + self.groups

    def after(self, earlier: "Routing") -> "Routing":
        """Returns this routing on a model that has policies already."""
        return dataclasses.replace(
            self,
            met=earlier.met | self.met,
            aliases=earlier.aliases | self.aliases,
            earlier=earlier,
        )

    def named(self, inputs: Any, is_fit: bool = False) -> dict[str, Any]:
        """Returns the inputs by name, from a dict, a DataFrame or a list. A key may be absent."""
        names = [*self.base, *self.added]
        if is_table(inputs):
            given = self._with_lone_input(inputs, is_fit)
        else:
            parts = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            if len(parts) > len(names):
                raise InputError(
                    "The model takes the inputs {names!L}; got {count}.", count=len(parts)
                )
            given = dict(zip(names, parts, strict=False))
        needed = [*(name for name in self.base if name not in self.optional), *self.all_groups]
        if absent := [name for name in dict.fromkeys(needed) if name not in given]:
            raise InputError(
                "The inputs lack {absent!L}. Pass a dict with the entries {names!L}, or a list in "
                "that order; got {given!L}.",
                absent=absent,
            )
        return {name: given[name] for name in names if given.get(name) is not None}

    def arrays(self, named: Mapping[str, Any], bands: Mapping[str, Bands]) -> dict[str, Any]:
        """Returns our own inputs as tensors, and the base model's as Keras takes them."""
        return {
            name: _for_keras(name, values)
            if name in self.base
            else value_tensor(name, values, bands.get(name))
            for name, values in named.items()
        }

    def safe_to_round(self, arrays: dict[str, Any], bands: Mapping[str, Bands]) -> dict[str, Any]:
        """Returns `arrays` such that `predict`, which rounds to float32, moves no row's group."""
        safe = dict(arrays)
        for name in self.added:
            if name in arrays and arrays[name].dtype == tf.float64:
                column = arrays[name]
                safe[name] = _in_float32(column, bands[name]) if name in bands else text_of(column)
        return safe

    def for_base(self, named: Mapping[str, Any]) -> Any:
        """Returns the base model's own inputs, in the structure that it takes."""
        return keras.tree.map_structure(named.get, self.structure)

    def stored(self) -> dict[str, Any]:
        """Returns the routing as JSON holds it."""
        return {
            "base": _stored_specs(self.base),
            "met": _stored_specs(self.met),
            "aliases": [list(pair) for pair in self.aliases.items()],
            "structure": self.structure,
            "groups": list(self.groups),
            "key": self.key,
        }

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "Routing":
        """Returns the routing that `stored` gave."""
        return cls(
            base=_restored_specs(stored["base"]),
            structure=stored["structure"],
            groups=tuple(stored["groups"]),
            key=stored["key"],
            met=_restored_specs(stored["met"]),
            aliases=dict(stored.get("aliases", ())),
        )

    def note(self, arrays: Mapping[str, Any]) -> None:
        """Remembers the form of these inputs, for `signature`."""
        for name, values in arrays.items():
            if tf.TensorShape(values.shape).rank is None:
                continue
            given = getattr(values, "dtype", np.dtype(float))
            dtype = keras.backend.standardize_dtype(float if given is np.dtype("O") else given)
            if dtype == "float64" and name in self.base:
                # Keras runs a model in float32, whatever floats NumPy hands it.
                dtype = "float32"
            self.met[name] = (tuple(values.shape[1:]), dtype)

    def signature(self, guesses: Mapping[str, str]) -> dict[str, tf.TensorSpec]:
        """Returns each input as the base model declares it, or as it last came, or as guessed."""
        specs = {}
        for name in [*self.base, *self.added]:
            shape, dtype = self.base.get(name, ((), None))
            if dtype is None:
                shape, dtype = self.met.get(name, (shape, guesses.get(name, "float32")))
                if dtype == "float32" and guesses.get(name) == "float64":
                    dtype = "float64"
            alias = self.aliases.get(name, name)
            specs[alias] = tf.TensorSpec((None, *shape), dtype, name=alias)
        return specs

    def _with_lone_input(self, table: Any, is_fit: bool) -> dict[str, Any]:
        """Returns a table's columns, with the base model's lone input under its own name."""
        given = {name: table[name] for name in table}
        if not isinstance(self.structure, str) or self.structure in given:
            return given
        others = [name for name in given if name not in self.added]
        is_unnamed = _MADE_UP_NAME.fullmatch(self.structure) or not self.base[self.structure][1]
        if len(others) == 1 and is_unnamed:
            given[self.structure] = given.pop(others[0])
            if is_name(others[0]) and (is_fit or not self.aliases):
                self.aliases[self.structure] = others[0]
        elif len(others) > 1 and not isinstance(table, Mapping):
            # As for the base model, a DataFrame's columns are the features of its one input.
            given[self.structure] = table[others]
        return given


def _stored_specs(specs: Mapping[str, Spec]) -> list[list[Any]]:
    return [[name, list(shape), dtype] for name, (shape, dtype) in specs.items()]


def _restored_specs(stored: list[list[Any]]) -> dict[str, Spec]:
    return {name: (tuple(shape), dtype) for name, shape, dtype in stored}


def _in_float32(column: tf.Tensor, bands: Bands) -> np.ndarray:
    """Rounds each value toward the inside of its band."""
    values = np.asarray(column)
    rounded = values.astype(np.float32)
    moved = bands.numbered(values) - bands.numbered(rounded.astype(np.float64))
    toward = np.select([moved > 0, moved < 0], [np.inf, -np.inf], rounded)
    return np.nextafter(rounded, toward.astype(np.float32))


def _for_keras(name: str, values: Any) -> Any:
    """Converts what Keras refuses though a model could take it: lists, and NumPy's text."""
    if is_tensor(values) or is_table(values) or hasattr(values, "tocsr"):
        return values
    array = np.asarray(values)
    is_text = array.dtype.kind in "OSU" and any(isinstance(v, str | bytes) for v in array.flat)
    return tf.reshape(value_tensor(name, array.reshape(-1)), array.shape) if is_text else array


def routing_for(model: keras.Model, groups: tuple[str, ...], key: str | None) -> Routing:
    """Finds out what a Functional, Sequential or subclassed model takes."""
    graph = graph_of(model)
    is_declared = graph is not None
    base: dict[str, Spec] = {}

    def named(inputs: Any, name: str | None = None) -> Any:
        if isinstance(inputs, Mapping):
            return {entry: named(inner, entry) for entry, inner in inputs.items()}
        if isinstance(inputs, list | tuple):
            structure = [named(inner) for inner in inputs]
            return structure[0] if is_declared and len(structure) == 1 else structure
        name = name or inputs.name
        base[name] = (tuple(inputs.shape[1:]), inputs.dtype if is_declared else None)
        return name

    structure = named(_inputs_of_first_call(model) if graph is None else graph.input)
    return Routing(base, structure, groups, key)


def optional_inputs(model: keras.Model) -> frozenset[str]:
    """Returns the inputs that a model declares with `keras.Input(optional=True)`."""
    inputs = (layer for layer in model.layers if isinstance(layer, keras.layers.InputLayer))
    return frozenset(layer.name for layer in inputs if layer.optional)


def _inputs_of_first_call(model: keras.Model) -> Any:
    """Returns placeholders in the shapes with which a subclassed model was first called."""
    config = model.get_build_config() or {}
    shapes = config.get("input_shape") or next(iter(config.get("shapes_dict", {}).values()), None)
    if not shapes:
        raise InputError(
            "`model` ({model!r}) has never been called, so its inputs are not known. Train it, or "
            "call it once on a batch, and then append.",
            model=model.name,
        )

    def placeholders(shape: Any, name: str) -> Any:
        if isinstance(shape, Mapping):
            return {key: placeholders(inner, f"{name}_{key}") for key, inner in shape.items()}
        if all(size is None or isinstance(size, int) for size in shape):
            return keras.KerasTensor(tuple(shape), name=name)
        return [placeholders(inner, f"{name}_{index}") for index, inner in enumerate(shape)]

    return placeholders(shapes, "inputs")
