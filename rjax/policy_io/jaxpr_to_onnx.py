"""Converts a JAX function to an ONNX graph, so that each network has one implementation.

Only the primitives that rjax's policies use are supported.
"""

import itertools
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import numpy.typing as npt
import onnx
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var
from onnx import helper, numpy_helper

type _Shape = tuple[object, ...]  # integers, and expressions of the symbolic batch size

_ELEMENTWISE_OPERATORS = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "max": "Max",
    "min": "Min",
    "tanh": "Tanh",
    "logistic": "Sigmoid",
    "erf": "Erf",
    "sqrt": "Sqrt",
}
# Functions of `jax.nn` that, with their default parameters, are one ONNX operator.
_ACTIVATION_OPERATORS = {
    "relu": "Relu",
    "elu": "Elu",
    "selu": "Selu",
    "leaky_relu": "LeakyRelu",
    "softplus": "Softplus",
}
_IDENTITY_PRIMITIVES = ("stop_gradient", "convert_element_type", "copy", "copy_p")


def convert_to_onnx_graph(
    function: Callable[..., Sequence[jax.Array]],
    initializers: Mapping[str, np.ndarray],
    input_sizes: Mapping[str, int],
    output_sizes: Mapping[str, int],
) -> onnx.GraphProto:
    """Traces `function(initializers, *inputs)` and returns its ONNX graph.

    Args:
        function: Returns one array for each entry of `output_sizes`.
        initializers: Constant arrays, which keep their names in the graph.
        input_sizes: The name and size of each float32 input [batch, size].
        output_sizes: The name and size of each float32 output [batch, size].
    """
    (batch_size,) = jax.export.symbolic_shape("batch")
    inputs = [jax.ShapeDtypeStruct((batch_size, size), np.float32) for size in input_sizes.values()]
    jaxpr = jax.make_jaxpr(function)(dict(initializers), *inputs)

    builder = _GraphBuilder(batched_input_name=next(iter(input_sizes)))
    for name, array in initializers.items():
        builder.initializers.append(numpy_helper.from_array(array, name))
    # JAX flattens a dict in the order of its sorted keys.
    result_names = builder.add_jaxpr(jaxpr, [*sorted(initializers), *input_sizes])
    for result_name, output_name in zip(result_names, output_sizes, strict=True):
        builder.nodes.append(helper.make_node("Identity", [result_name], [output_name]))
    return helper.make_graph(
        builder.nodes,
        "policy",
        _make_value_infos(input_sizes),
        _make_value_infos(output_sizes),
        builder.initializers,
    )


def _make_value_infos(sizes: Mapping[str, int]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size])
        for name, size in sizes.items()
    ]


def _get_shape(variable: Var | Literal) -> _Shape:
    assert isinstance(variable.aval, jax.core.ShapedArray)
    return variable.aval.shape


class _GraphBuilder:
    """Collects ONNX nodes. Its methods take and return the names of tensors."""

    def __init__(self, batched_input_name: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._batched_input_name = batched_input_name
        self._unused_names = (f"x{index}" for index in itertools.count())

    def add_jaxpr(self, closed_jaxpr: ClosedJaxpr, inputs: Sequence[str]) -> list[str]:
        jaxpr = closed_jaxpr.jaxpr
        constants = [self._add_constant(value) for value in closed_jaxpr.consts]
        names = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def resolve_name(variable: Var | Literal) -> str:
            if isinstance(variable, Literal):
                return self._add_constant(variable.val)
            return names[variable]

        for equation in jaxpr.eqns:
            operands = [resolve_name(variable) for variable in equation.invars]
            results = self._add_equation(equation, operands)
            names.update(zip(equation.outvars, results, strict=True))
        return [resolve_name(variable) for variable in jaxpr.outvars]

    def _add_equation(self, equation: JaxprEqn, inputs: list[str]) -> list[str]:
        params = equation.params
        match equation.primitive.name:
            case name if name in _ELEMENTWISE_OPERATORS:
                return self._add_node(_ELEMENTWISE_OPERATORS[name], inputs)
            case name if name in _IDENTITY_PRIMITIVES:
                return inputs
            case "jit" if params["name"] in _ACTIVATION_OPERATORS:
                return self._add_node(_ACTIVATION_OPERATORS[params["name"]], inputs[:1])
            case "jit" | "custom_jvp_call":
                return self.add_jaxpr(params.get("jaxpr") or params["call_jaxpr"], inputs)
            case "integer_pow":
                return self._add_node("Pow", [*inputs, self._add_constant(params["y"])])
            case "reduce_sum":
                axes = self._add_constant(params["axes"], np.int64)
                return self._add_node("ReduceSum", [*inputs, axes], keepdims=0)
            case "concatenate":
                return self._add_node("Concat", inputs, axis=params["dimension"])
            case "split":
                sizes = self._add_constant(params["sizes"], np.int64)
                output_count = len(equation.outvars)
                return self._add_node("Split", [*inputs, sizes], output_count, axis=params["axis"])
            case "transpose":
                return self._add_node("Transpose", inputs, perm=params["permutation"])
            case "reshape" | "squeeze":
                return self._add_reshape(inputs[0], _get_shape(equation.outvars[0]))
            case "broadcast_in_dim":
                return self._add_broadcast(equation, inputs[0])
            case "dot_general":
                return self._add_dot_product(equation, inputs)
        raise NotImplementedError(f"the primitive {equation.primitive.name} has no ONNX conversion")

    def _add_broadcast(self, equation: JaxprEqn, operand: str) -> list[str]:
        output_shape = _get_shape(equation.outvars[0])
        operand_axes = equation.params["broadcast_dimensions"]
        operand_sizes = dict(zip(operand_axes, _get_shape(equation.invars[0]), strict=True))
        padded_shape = tuple(operand_sizes.get(axis, 1) for axis in range(len(output_shape)))
        reshaped = self._add_reshape(operand, padded_shape)
        if padded_shape == output_shape:
            return reshaped
        return self._add_node("Expand", [*reshaped, self._add_shape_tensor(output_shape)])

    def _add_dot_product(self, equation: JaxprEqn, inputs: list[str]) -> list[str]:
        contracting_axes, batch_axes = equation.params["dimension_numbers"]
        assert not any(batch_axes)
        (left_axis,), (right_axis,) = contracting_axes
        left_rank, right_rank = (len(_get_shape(variable)) for variable in equation.invars)
        if left_axis == left_rank - 1 and right_axis == 0 and right_rank == 2:
            return self._add_node("MatMul", inputs)
        left_labels = string.ascii_lowercase[:left_rank]
        contracted_label = left_labels[left_axis]
        right_labels = "stuvwxyz"[:right_rank]
        right_labels = right_labels.replace(right_labels[right_axis], contracted_label)
        output_labels = (left_labels + right_labels).replace(contracted_label, "")
        subscripts = f"{left_labels},{right_labels}->{output_labels}"
        return self._add_node("Einsum", inputs, equation=subscripts)

    def _add_reshape(self, operand: str, shape: _Shape) -> list[str]:
        sizes = [size if isinstance(size, int) else -1 for size in shape]
        return self._add_node("Reshape", [operand, self._add_constant(sizes, np.int64)])

    def _add_shape_tensor(self, shape: _Shape) -> str:
        sizes = []
        for size in shape:
            if isinstance(size, int):
                sizes.append(self._add_constant([size], np.int64))
            else:
                sizes += self._add_node("Shape", [self._batched_input_name], end=1)
        return self._add_node("Concat", sizes, axis=0)[0]

    def _add_node(
        self, operator: str, inputs: list[str], output_count: int = 1, **attributes: Any
    ) -> list[str]:
        outputs = list(itertools.islice(self._unused_names, output_count))
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def _add_constant(self, value: npt.ArrayLike, dtype: npt.DTypeLike = np.float32) -> str:
        name = next(self._unused_names)
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name
