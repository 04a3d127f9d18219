"""Small ONNX policies, written in ONNX's text format."""

import numpy as np
import onnx
import onnxruntime


def write_onnx_policy(path, body, sizes, opset=20, **arrays):
    """Writes the graph `body` from `obs` to `action`, which have `sizes` and a batch size of 1."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : {opset}]>
        policy (float[1, {sizes[0]}] obs) => (float[1, {sizes[1]}] action) {{ {body} }}""")
    used_names = {name for node in model.graph.node for name in node.input}
    for name in sorted(used_names & arrays.keys()):
        array = np.asarray(arrays[name])
        array = array.astype(np.float32) if array.dtype == float else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def run_onnx_policy(path, obs):
    """Returns the first output of ONNX Runtime for each row of `obs`."""
    session = onnxruntime.InferenceSession(path)
    return np.vstack([session.run(None, {"obs": np.float32([row])})[0] for row in obs])
