"""Makes requests for a signature, to measure and verify it and to warm a server up."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rto_tf.core.types import Group
from rto_tf.serving.parsers import Parsed
from rto_tf.serving.session import with_defaults
from rto_tf.serving.signatures import Feature, Signature, dense_specs

# Nothing is known of a model's inputs, so several ranges are tried. Between them they spread the
# scores over the ramp, and (0, 1) gives integers that any embedding accepts.
_RANGES = ((0, 1), (-3, 3), (0, 100))
_MOST_ROWS = 128
_MOST_VALUES = 2**17


@dataclasses.dataclass(frozen=True)
class Probe:
    """The inputs of a request to the wrapped signature, and the group and key of each row."""

    inputs: dict[str, np.ndarray]
    groups: list[Group]
    keys: list[str]


def made_up(signature: Signature, rows: int = _MOST_ROWS) -> Iterator[Probe]:
    """Yields requests of random values, of at most `rows` rows unless the batch size is fixed."""
    rng = np.random.default_rng(0)
    specs = dense_specs(signature.definition.inputs)
    shapes = {
        name: (None,) if s.shape.rank is None else tuple(s.shape) for name, s in specs.items()
    }
    width = sum(math.prod(size or 1 for size in shape[1:]) for shape in shapes.values())
    width += sum(f.size for features in signature.examples.values() for f in features.values())
    rows = max(min(rows, _MOST_VALUES // max(width, 1)), 1)
    batched = [shape for shape in shapes.values() if shape]
    fixed = [shape[0] for shape in batched if shape[0]]
    if fixed and len(fixed) == len(batched):
        rows = fixed[0]
    for span in _RANGES:
        inputs = {}
        for name, shape in shapes.items():
            sizes = [size or (1 if axis else rows) for axis, size in enumerate(shape)]
            if name in signature.examples:
                features = signature.examples[name]
                records = [_example(rng, span, features) for _ in range(math.prod(sizes))]
                inputs[name] = np.array(records, dtype=object).reshape(sizes)
            elif name not in signature.definition.defaults:
                inputs[name] = _random(rng, span, specs[name].dtype, sizes)
        yield with_groups(signature, inputs, rng)


def with_groups(
    signature: Signature, given: Mapping[str, np.ndarray], rng: np.random.Generator
) -> Probe:
    """Returns a request to the source, with a known group and a key written into each row."""
    inputs = with_defaults(signature.definition, given)
    rows = _row_count(signature, inputs)
    reachable = list(signature.reachable)
    groups = [reachable[index] for index in rng.integers(len(reachable), size=rows)]
    # Small whole numbers can be spelled in every type that a key may have.
    is_flag = signature.key is not None and signature.key.dtype == tf.bool
    keys = [str(key) for key in rng.integers(2 if is_flag else 128, size=rows)]
    for index, feature in enumerate(signature.groups):
        _write(inputs, feature, [signature.reachable[group][index] for group in groups])
    if signature.key:
        _write(inputs, signature.key, [signature.key.value_of(key) for key in keys])
    return Probe(inputs, groups, keys)


def run_source(model: Any, signature: Signature, probe: Probe) -> dict[str, np.ndarray] | None:
    """Returns the loaded source's dense outputs for a request, or None if it refuses it."""
    try:
        inputs = {
            name: tf.constant(probe.inputs[name], info.dtype)
            for name, info in signature.definition.inputs.items()
        }
        outputs = model.signatures[signature.name](**inputs)
    except (tf.errors.OpError, KeyError, TypeError, ValueError):
        return None
    return {
        name: np.asarray(value) for name, value in outputs.items() if isinstance(value, tf.Tensor)
    }


def _row_count(signature: Signature, inputs: Mapping[str, np.ndarray]) -> int:
    """Returns the size of an input that holds a feature, or else of the likeliest batch axis."""
    for feature in signature.features:
        if (holder := feature.within or feature.name) in inputs:
            return inputs[holder].size
    specs = dense_specs(signature.definition.inputs)
    batched = [name for name in specs if name in inputs and inputs[name].ndim]
    open_ended = [name for name in batched if not specs[name].shape[:1].is_fully_defined()]
    return len(inputs[(open_ended or batched)[0]]) if batched else 1


def _write(inputs: dict[str, np.ndarray], feature: Feature, values: Sequence[Any]) -> None:
    name, dtype = feature.name, feature.dtype.as_numpy_dtype
    if feature.within:
        examples = [tf.train.Example.FromString(record) for record in inputs[feature.within].flat]
        for example, value in zip(examples, values, strict=True):
            _set(example, feature.name, feature.dtype, [value])
        name, dtype, values = feature.within, object, [_serialize(e) for e in examples]
    shape = inputs[name].shape if name in inputs else -1
    inputs[name] = np.array(values, dtype=dtype).reshape(shape)


def _example(
    rng: np.random.Generator, span: tuple[int, int], features: Mapping[str, Parsed]
) -> bytes:
    example = tf.train.Example()
    for name, feature in sorted(features.items()):
        _set(
            example, name, feature.dtype, _random(rng, span, feature.dtype, [feature.size]).tolist()
        )
    return _serialize(example)


def _serialize(example: Any) -> bytes:
    return example.SerializeToString(deterministic=True)


def _set(example: Any, name: str, dtype: tf.DType, values: Sequence[Any]) -> None:
    kind = {tf.string: "bytes_list", tf.int64: "int64_list", tf.float32: "float_list"}[dtype]
    getattr(example.features.feature[name], kind).value[:] = values


def _random(
    rng: np.random.Generator, span: tuple[int, int], dtype: tf.DType, sizes: Sequence[int]
) -> np.ndarray:
    low, high = span
    if dtype.is_floating:
        return np.asarray(rng.uniform(low, high, sizes)).astype(dtype.as_numpy_dtype)
    numbers = np.asarray(rng.integers(max(low, 0), high, sizes))
    # Digits suit a model that looks text up, and one that reads a number from it.
    return (numbers.astype(bytes) if dtype == tf.string else numbers).astype(dtype.as_numpy_dtype)
