"""Reads the weights of a multilayer perceptron from an ONNX graph.

Exporters spell one activation or LayerNorm in many ways. So elementwise operators are not matched
by pattern: they are run on probe values, and the result is compared with each known function.
"""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper

from rjax.networks.activations import ACTIVATION_FUNCTIONS
from rjax.networks.policy import Policy
from rjax.policy_io.metadata import load_onnx_model
from rjax.policy_io.partial_mlp import PartialMlp

_INDEXING_OPERATORS = {
    *("Identity", "Dropout", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose"),
    *("Split", "Slice", "Gather"),
}
_ACTIVATION_OPERATORS = {
    *("Tanh", "Relu", "Elu", "Celu", "Selu", "LeakyRelu", "Sigmoid", "Softplus", "Gelu", "Mish"),
    "Swish",
}
_ELEMENTWISE_OPERATORS = _ACTIVATION_OPERATORS | {
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Pow", "Sqrt", "Reciprocal", "Exp", "Log", "Erf"),
    *("Max", "Min", "Where", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
}
_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
_PROBE_SCALES = np.geomspace(0.003, 20, 48)  # of the rows
_PROBE_TOLERANCE = 3e-5  # relative to the largest value; it tells the two forms of GELU apart
_MAX_LAYER_SIZE = 8192
_DEQUANTIZE_OPSET = 21  # The reference evaluator lacks the operator's early versions.


class _UnsupportedGraphError(Exception):
    """The graph is not an MLP."""


@dataclasses.dataclass(frozen=True)
class _Tensor:
    """An unidentified function of `root`'s outputs, given by its values on their probe."""

    root: PartialMlp
    probe: np.ndarray  # [probe rows, root.size or 1]


def read_mlp_policy(
    path: Path, name: str, output_name: str | None = None, *, keeps_output_clip: bool = True
) -> Policy | None:
    """Returns the function that the ONNX file at `path` computes, or `None` if it is no MLP.

    Args:
        path: The file. Its weights may be external data.
        name: How error messages refer to it.
        output_name: The output to read; by default, the first.
        keeps_output_clip: Whether a clip of the outputs becomes a further layer, or is omitted.
    """
    model = load_onnx_model(path, name)
    try:
        with np.errstate(all="ignore"):
            mlp = _GraphReader(model, output_name or model.graph.output[0].name).read_mlp()
            return (mlp if keeps_output_clip else dataclasses.replace(mlp, bounds=None)).to_policy()
    except Exception:  # The reference evaluator raises anything for an operator that it lacks.
        return None


class _GraphReader:
    """Interprets the nodes that an output depends on, for a batch of one observation."""

    def __init__(self, model: onnx.ModelProto, output_name: str) -> None:
        from onnx.reference import ReferenceEvaluator  # slow to import

        if any(node.op_type == "DequantizeLinear" for node in model.graph.node):
            model = onnx.version_converter.convert_version(model, _DEQUANTIZE_OPSET)
        graph = model.graph
        opsets = {entry.domain: entry.version for entry in model.opset_import}
        self._make_evaluator = functools.partial(ReferenceEvaluator, opsets=opsets)
        self._nodes, self._output_name = _find_ancestors(graph.node, output_name), output_name
        initializer_names = {tensor.name for tensor in graph.initializer}
        (graph_input,) = (entry for entry in graph.input if entry.name not in initializer_names)
        tensor_type = graph_input.type.tensor_type
        *batch_dimensions, size = (dimension.dim_value for dimension in tensor_type.shape.dim)
        _require(0 < size <= _MAX_LAYER_SIZE)
        dtype = helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
        obs = np.zeros([1] * len(batch_dimensions) + [size], dtype)
        subgraph = helper.make_graph(self._nodes, "", [graph_input], [], graph.initializer)
        # The value of each constant, and the shape of each other tensor.
        self._values: Any = self._make_evaluator(subgraph).run(
            [output_name], {graph_input.name: obs}, intermediate=True
        )
        self._tensors = {graph_input.name: _make_tensor(PartialMlp.create(size))}

    def read_mlp(self) -> PartialMlp:
        for node in self._nodes:
            if node.op_type != "Shape" and any(name in self._tensors for name in node.input):
                _require(self._values[node.output[0]].size <= _MAX_LAYER_SIZE)
                self._tensors.update(zip(node.output, self._read_node(node), strict=False))
        return self._resolve(self._output_name)

    def _read_node(self, node: onnx.NodeProto) -> list[_Tensor]:
        operator, first = node.op_type, node.input[0]
        attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        if operator == "Cast" and attributes["to"] in _FLOAT_TYPES:
            return [self._tensors[first]]
        if operator in _INDEXING_OPERATORS:
            return self._read_indexing(node)
        if operator in ("ReduceMean", "ReduceSum"):
            _require(self._values[node.output[0]].size == 1)
            self._try_resolve(first)
            tensor = self._tensors[first]
            divisor = tensor.probe.shape[1] if operator == "ReduceMean" else 1
            return [_Tensor(tensor.root, tensor.probe.sum(axis=1, keepdims=True) / divisor)]
        mlp = self._read_layer_operator(node, attributes)
        return [self._read_elementwise(node) if mlp is None else _make_tensor(mlp)]

    def _read_layer_operator(
        self, node: onnx.NodeProto, attributes: dict[str, Any]
    ) -> PartialMlp | None:
        """Returns the result of an operator on one tensor and weights; `None` for any other."""
        name, *other_names = (name for name in node.input if name in self._tensors)
        if other_names:
            return None
        is_first = name == node.input[0]
        # An omitted optional input has the name "", and the value `None`.
        constants = [self._values[other] for other in node.input if other != name]
        is_vector = bool(constants) and np.size(constants[0]) > 1
        match node.op_type, constants:
            case "Gemm" | "MatMul", [kernel, *rest] if is_first and not attributes.get("transA"):
                kernel = np.asarray(kernel.T if attributes.get("transB") else kernel, float)
                bias = attributes.get("beta", 1) * rest[0] if rest and rest[0] is not None else 0
                return self._resolve(name).apply_dense(attributes.get("alpha", 1) * kernel, bias)
            case "LayerNormalization", [scale, *rest]:
                mlp = self._resolve(name).standardize(_round(attributes.get("epsilon", 1e-5)))
                return mlp.scale_and_shift(scale, rest[0] if rest and rest[0] is not None else 0)
            case "BatchNormalization", [scale, bias, mean, variance]:
                std = np.sqrt(variance.astype(float) + attributes.get("epsilon", 1e-5))
                return self._resolve(name).normalize(mean, std).scale_and_shift(scale, bias)
            case "Clip", _:
                limits = [attributes.get("min"), attributes.get("max")]
                limits[: len(constants)] = constants
                bounds = zip(("low", "high"), limits, strict=True)
                return self._resolve(name).clip(**{k: v for k, v in bounds if v is not None})
            case "Max", [low] if is_vector or low != 0:
                return self._resolve(name).clip(low=low)
            case "Min", [high] if is_vector or high != 0:
                return self._resolve(name).clip(high=high)
            case "Add", [shift] if is_vector:
                return self._resolve(name).scale_and_shift(shift=shift)
            case "Sub", [shift] if is_vector:
                mlp = self._resolve(name).scale_and_shift(shift=-shift)
                return mlp if is_first else mlp.scale_and_shift(-1)
            case "Mul", [scale] if is_vector:
                return self._resolve(name).scale_and_shift(scale)
            case "Div", [std] if is_vector and is_first:
                return self._resolve(name).normalize(0, std)
        return None

    def _read_indexing(self, node: onnx.NodeProto) -> list[_Tensor]:
        """Finds the entries that `node` selects, by running it on their indices."""
        name, *other_names = node.input
        _require(not self._tensors.keys() & other_names)
        value = self._values[name]
        indices = np.arange(value.size)
        selections = self._run_node(node, {name: indices.reshape(value.shape).astype(float)})
        return [
            self._tensors[name]
            if np.array_equal(selection.ravel(), indices)
            else _make_tensor(self._resolve(name).select(selection.ravel().astype(int)))
            for selection in selections
        ]

    def _read_elementwise(self, node: onnx.NodeProto) -> _Tensor:
        _require(node.op_type in _ELEMENTWISE_OPERATORS)
        first = node.input[0]
        if node.op_type in _ACTIVATION_OPERATORS and _match_affine_function(self._tensors[first]):
            self._resolve(first)
        tensors = {name: self._tensors[name] for name in node.input if name in self._tensors}
        (root,) = {tensor.root for tensor in tensors.values()}
        inputs = {name: tensor.probe for name, tensor in tensors.items()}
        inputs |= {
            name: np.array(self._values[name].item(), float) for name in {*node.input} - {*inputs}
        }
        tensor = _Tensor(root, self._run_node(node, inputs)[0])
        standardized = _match_layer_norm(tensor)
        return tensor if standardized is None else _make_tensor(standardized)

    def _run_node(self, node: onnx.NodeProto, inputs: dict[str, np.ndarray]) -> Any:
        inputs = {name: self._values[name] for name in node.input if name} | inputs
        return self._make_evaluator(node).run(None, inputs)

    def _try_resolve(self, name: str) -> PartialMlp | None:
        """Identifies the tensor `name`, and makes it the root of the tensors that follow."""
        tensor = self._tensors[name]
        mlp = _match_affine_function(tensor) or _match_activation(tensor)
        if mlp is not None:
            self._tensors[name] = _make_tensor(mlp)
        return mlp

    def _resolve(self, name: str) -> PartialMlp:
        if mlp := self._try_resolve(name):
            return mlp
        raise _UnsupportedGraphError


def _require(condition: bool) -> None:
    if not condition:
        raise _UnsupportedGraphError


def _find_ancestors(nodes: Sequence[onnx.NodeProto], output_name: str) -> list[onnx.NodeProto]:
    names, ancestors = {output_name}, []
    for node in reversed(nodes):
        if names.intersection(node.output):
            names.update(filter(None, node.input))
            ancestors.append(node)
    return ancestors[::-1]


@functools.lru_cache(maxsize=16)
def _get_probe(size: int) -> np.ndarray:
    noise = np.random.default_rng(0).uniform(-1, 1, (len(_PROBE_SCALES), size))
    return _PROBE_SCALES[:, None] * noise


def _make_tensor(mlp: PartialMlp) -> _Tensor:
    return _Tensor(mlp, _get_probe(mlp.size))


def _round(value: float) -> float:
    """Removes the error of a float32 constant, so that 1e-5 compares equal to 1e-5."""
    return float(f"{value:.6g}")


def _fit_affine_function(inputs: np.ndarray, outputs: np.ndarray) -> tuple[float, float] | None:
    """Returns the scalars for which `outputs` is `scale * inputs + shift`, if there are any."""
    if inputs.shape != outputs.shape or not np.isfinite(outputs).all():
        return None
    if np.allclose(inputs, outputs, rtol=1e-6, atol=1e-6):
        return 1.0, 0.0
    scale, shift = np.polyfit(inputs.ravel(), outputs.ravel(), 1)
    errors = abs(scale * inputs + shift - outputs) / (abs(scale) + abs(outputs))
    return (scale, shift) if errors.max() < _PROBE_TOLERANCE else None


def _match_affine_function(tensor: _Tensor) -> PartialMlp | None:
    probe = _get_probe(tensor.root.size)
    if np.array_equal(probe, tensor.probe):
        return tensor.root
    coefficients = _fit_affine_function(probe, tensor.probe)
    return tensor.root.scale_and_shift(*coefficients) if coefficients else None


@jax.jit
def _apply_activations(inputs: jax.Array) -> dict[str, jax.Array]:
    return {name: function(inputs) for name, function in ACTIVATION_FUNCTIONS.items()}


def _match_activation(tensor: _Tensor) -> PartialMlp | None:
    """Compares one column, since an activation is elementwise. All sizes share one program."""
    if tensor.probe.shape[1] != tensor.root.size:
        return None
    for name, outputs in _apply_activations(_get_probe(tensor.root.size)[:, 0]).items():
        if coefficients := _fit_affine_function(np.asarray(outputs, float), tensor.probe[:, 0]):
            return tensor.root.activate(name).scale_and_shift(*coefficients)
    return None


def _match_layer_norm(tensor: _Tensor) -> PartialMlp | None:
    probe = _get_probe(tensor.root.size)
    if tensor.probe.shape != probe.shape or tensor.root.size == 1:
        return None
    variance = probe.var(axis=1, keepdims=True)
    epsilon = (variance[0, 0] / tensor.probe[0].var() - variance[0, 0]).item()
    expected = (probe - probe.mean(axis=1, keepdims=True)) / np.sqrt(variance + epsilon)
    is_match = np.allclose(expected, tensor.probe, rtol=0, atol=_PROBE_TOLERANCE)
    return tensor.root.standardize(_round(max(epsilon, 0))) if is_match else None
