"""Sends each input of an appended model to the base model, to the layer, or to both."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.core.data.groups import is_table
from rto_tf.core.messages import InputError
from rto_tf.layers.columns import is_tensor, value_tensor

# The shape of one row of an input, and its type where that is known.
Spec = tuple[tuple[int | None, ...], str | None]


@dataclasses.dataclass(frozen=True)
class Routing:
    """The inputs of an appended model: the base model's, then the groups and the key it lacks.

    Attributes:
        base: The base model's inputs by name, in its order.
        structure: How the base model takes them, with each input's name in its place.
        met: The shape and type in which each input last came.
    """

    base: dict[str, Spec]
    structure: Any
    groups: tuple[str, ...]
    key: str | None
    met: dict[str, Spec] = dataclasses.field(default_factory=dict)

    @property
    def added(self) -> list[str]:
        """The inputs that the base model never sees."""
        wanted = dict.fromkeys([*self.groups, *([self.key] if self.key else [])])
        return [name for name in wanted if name not in self.base]

    def named(self, inputs: Any) -> dict[str, Any]:
        """Returns the inputs by name, from a dict, a DataFrame or a list. The key may be absent."""
        names = [*self.base, *self.added]
        if is_table(inputs):
            given = {name: inputs[name] for name in inputs}
            others = [name for name in given if name not in self.added]
            if isinstance(self.structure, str) and len(others) == 1:
                # A lone input often has a name that Keras made up, so any name will do.
                given[self.structure] = given.pop(others[0])
        else:
            parts = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            if len(parts) > len(names):
                raise InputError(
                    "The model takes the inputs {names!L}; got {count}.",
                    names=names,
                    count=len(parts),
                )
            given = dict(zip(names, parts, strict=False))
        needed = [*self.base, *self.groups]
        if absent := [name for name in dict.fromkeys(needed) if name not in given]:
            raise InputError(
                "The inputs lack {absent!L}. Pass a dict with the entries {names!L}, or a list in "
                "that order; got {given!L}.",
                absent=absent,
                names=names,
                given=given,
            )
        return {name: given[name] for name in names if name in given}

    def arrays(self, inputs: Any) -> dict[str, Any]:
        """Returns `named` inputs in forms that Keras can batch, and does not round."""
        return {name: self._array(name, values) for name, values in self.named(inputs).items()}

    def for_base(self, named: Mapping[str, Any]) -> Any:
        """Returns the base model's own inputs, in the structure that it takes."""
        return keras.tree.map_structure(lambda name: named[name], self.structure)

    def stored(self) -> dict[str, Any]:
        """Returns the routing as JSON holds it."""
        base, met = (
            [[name, list(shape), dtype] for name, (shape, dtype) in specs.items()]
            for specs in (self.base, self.met)
        )
        return {**vars(self), "base": base, "met": met, "groups": list(self.groups)}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "Routing":
        """Returns the routing that `stored` gave."""
        base, met = (
            {name: (tuple(shape), dtype) for name, shape, dtype in stored[field]}
            for field in ("base", "met")
        )
        return cls(base, stored["structure"], tuple(stored["groups"]), stored["key"], met)

    def note(self, named: Mapping[str, tf.Tensor]) -> None:
        """Remembers the form of these inputs, for `signature`."""
        for name, tensor in named.items():
            if tf.TensorShape(tensor.shape).rank is not None:
                dtype = keras.backend.standardize_dtype(tensor.dtype)
                # Keras runs a model in float32, whatever floats NumPy hands it.
                is_rounded = dtype == "float64" and name in self.base
                self.met[name] = tuple(tensor.shape[1:]), "float32" if is_rounded else dtype

    def signature(self, group_dtypes: tuple[str, ...]) -> dict[str, tf.TensorSpec]:
        """Returns each input as the base model declares it, or else as it last came."""
        guesses = {self.key or "": "string", **dict(zip(self.groups, group_dtypes, strict=True))}
        specs = {}
        for name in [*self.base, *self.added]:
            shape, dtype = self.base.get(name, ((), None))
            if dtype is None:
                shape, dtype = self.met.get(name, (shape, guesses.get(name, "float32")))
            specs[name] = tf.TensorSpec((None, *shape), dtype, name=name)
        return specs

    def _array(self, name: str, values: Any) -> Any:
        if is_tensor(values):
            return values
        if name not in self.base:
            return value_tensor(name, values)
        array = np.asarray(values)
        if array.dtype.kind not in "OSU":
            return array
        # Keras refuses NumPy's arrays of text.
        return tf.reshape(value_tensor(name, array.reshape(-1)), array.shape)


def routing_for(model: keras.Model, groups: tuple[str, ...], key: str | None) -> Routing:
    """Finds out what a Functional, Sequential or subclassed model takes."""
    graph: Any = (
        getattr(model, "_functional", None) if isinstance(model, keras.Sequential) else model
    )
    is_declared = isinstance(graph, keras.Function)
    base: dict[str, Spec] = {}

    def named(inputs: Any, name: str | None = None) -> Any:
        if isinstance(inputs, Mapping):
            return {entry: named(inner, entry) for entry, inner in inputs.items()}
        if isinstance(inputs, list | tuple):
            structure = [named(inner) for inner in inputs]
            return structure[0] if is_declared and len(structure) == 1 else structure
        name = name or inputs.name
        base[name] = tuple(inputs.shape[1:]), inputs.dtype if is_declared else None
        return name

    structure = named(graph.input if is_declared else _inputs_of_first_call(model))
    return Routing(base, structure, groups, key)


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
