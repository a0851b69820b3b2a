"""Small ONNX classifiers, whose answers NumPy can give too."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

CLASSES = 10


def save_linear(path, shape=(1, 3, 32, 32), dtype="f4", ending=None, metadata=(), **options):
    """One dense layer, then `ending` if any. A string in `shape` is an open size, which must be 1
    for the batch and 32 for a side. Returns the weights, as [inputs, classes]."""
    sizes = [size if isinstance(size, int) else 32 for size in shape[-3:]]
    weights = np.random.default_rng(0).normal(0, 0.02, (np.prod(sizes), CLASSES)).astype("f4")
    weights /= 100 if dtype == "u1" else 1
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Flatten", ["floats"], ["row"], axis=len(shape) - 3),
        helper.make_node("MatMul", ["row", "weights"], ["logits"]),
        helper.make_node(ending or "Identity", ["logits"], ["scores"]),
    ]
    kind = onnx.mapping.NP_TYPE_TO_TENSOR_TYPE[np.dtype(dtype)]
    outputs = options.pop("outputs", ["scores"])
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("x", kind, shape)],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(weights, "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)])
    helper.set_model_props(model, dict(metadata))
    onnx.save(model, str(path), **options)
    return weights
