"""Reads a signature's graph: which inputs hold serialized tf.Examples, and what it calls.

A SignatureDef cannot tell: serialized records and plain text are both a vector of strings. So
each string input is followed through the graph, to see whether it reaches a parser unchanged.
"""

import collections
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

_PARSERS = frozenset({"ParseExample", "ParseExampleV2"})
# Ops that hand on the strings of their first input as they are.
_PASS_THROUGH = frozenset(
    {"EnsureShape", "ExpandDims", "GatherV2", "Identity", "Pack", "Reshape", "Squeeze"}
    | {"StridedSlice", "TensorListFromTensor", "TensorListGetItem", "Unpack"}
)


@dataclasses.dataclass(frozen=True)
class FeatureSpec:
    """A feature that the model reads: its type, and a number of values that the parser accepts."""

    dtype: tf.DType
    size: int


def example_inputs(graph: Any, definition: Any) -> dict[str, dict[str, FeatureSpec]]:
    """Returns, for each input of a SignatureDef that is parsed as tf.Examples, its features."""
    functions = {function.signature.name: function for function in graph.library.function}
    features_by_input = {}
    for name, info in definition.inputs.items():
        parsers: list[dict[str, FeatureSpec]] = []
        if info.dtype == tf.string.as_datatype_enum:
            _follow(_node_of(info.name), graph.node, functions, parsers)
        if parsers:
            features_by_input[name] = dict(collections.ChainMap(*parsers))
    return features_by_input


def traced_functions(graph: Any, definition: Any) -> set[str]:
    """Returns the functions behind a SignatureDef. Saving wraps them anew for each signature."""
    functions = {function.signature.name: function for function in graph.library.function}
    outputs = {_node_of(info.name) for info in definition.outputs.values()}
    output_nodes = [node for node in graph.node if node.name in outputs]
    wrappers = [wrapper for node in output_nodes for wrapper in _callees(node, functions)]
    nodes = [node for wrapper in wrappers for node in wrapper.node_def]
    return {function.signature.name for node in nodes for function in _callees(node, functions)}


def _follow(
    start: str,
    nodes: Sequence[Any],
    functions: Mapping[str, Any],
    parsers: list[dict[str, FeatureSpec]],
) -> set[str]:
    """Adds each parser that `start` reaches to `parsers`. Returns the nodes that hand it on."""
    readers = collections.defaultdict(list)
    for node in nodes:
        for position, tensor in enumerate(_data_inputs(node)):
            readers[_node_of(tensor)].append((node, position))
    reached = {start}
    pending = [start]
    while pending:
        for node, position in readers[pending.pop()]:
            if position == 0 and node.op in _PARSERS:
                parsers.append(_features(node, nodes))
            hands_on = position == 0 and node.op in _PASS_THROUGH
            for function in _callees(node, functions):
                # Counted from the end, since a conditional takes its predicate first.
                index = position - len(_data_inputs(node))
                if -index <= len(function.signature.input_arg):
                    argument = function.signature.input_arg[index].name
                    inner = _follow(argument, function.node_def, functions, parsers)
                    hands_on |= any(_node_of(tensor) in inner for tensor in function.ret.values())
            if hands_on and node.name not in reached:
                reached.add(node.name)
                pending.append(node.name)
    return reached


def _features(parser: Any, nodes: Sequence[Any]) -> dict[str, FeatureSpec]:
    """Reads a parser's features. Its inputs name them in the order sparse, dense, ragged."""
    constants = {node.name: node.attr["value"].tensor for node in nodes if node.op == "Const"}

    def types_in(attribute: str) -> list[tf.DType]:
        if attribute not in parser.attr:
            return []
        return [tf.as_dtype(dtype) for dtype in parser.attr[attribute].list.type]

    features = [FeatureSpec(dtype, 1) for dtype in types_in("sparse_types")]
    dense_shapes = parser.attr["dense_shapes"].list.shape
    for dtype, shape in zip(types_in("Tdense"), dense_shapes, strict=True):
        features.append(FeatureSpec(dtype, math.prod(abs(dim.size) for dim in shape.dim)))
    features += [FeatureSpec(dtype, 1) for dtype in types_in("ragged_value_types")]
    names: list[str] = []
    for tensor in parser.input[2:]:
        if len(names) >= len(features) or _node_of(tensor) not in constants:
            break
        names += [name.decode() for name in tf.make_ndarray(constants[_node_of(tensor)]).flat]
    return dict(zip(names, features, strict=False))


def _callees(node: Any, functions: Mapping[str, Any]) -> Iterator[Any]:
    for value in node.attr.values():
        names = [value.func.name, *(function.name for function in value.list.func)]
        yield from (functions[name] for name in names if name in functions)


def _data_inputs(node: Any) -> list[str]:
    return [tensor for tensor in node.input if not tensor.startswith("^")]


def _node_of(tensor: str) -> str:
    return tensor.partition(":")[0]
