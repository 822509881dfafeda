"""Runs a 16-bit model with true rounding, apart from mpconvert: each node in ONNX Runtime, each result through NumPy.

ONNX Runtime alone would hide overflow, as it computes most fp16 nodes in fp32 and drops the Casts between them.
"""

import ml_dtypes
import numpy as np
import onnx
from harness import array, ort_session
from onnx import TensorProto, helper, numpy_helper

NARROW = {TensorProto.FLOAT16: np.float16, TensorProto.BFLOAT16: ml_dtypes.bfloat16}


def widened(value):
    return value.astype(np.float32) if value.dtype in NARROW.values() else value


def value_types(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def run_node(node, model, values):
    wide = onnx.NodeProto()
    wide.CopyFrom(node)
    for attribute in wide.attribute:
        if attribute.name == "to" and attribute.i in NARROW:
            attribute.i = TensorProto.FLOAT
        elif attribute.HasField("t"):
            attribute.t.CopyFrom(numpy_helper.from_array(widened(numpy_helper.to_array(attribute.t))))
    feed = {name: values[name] for name in node.input if name}
    inputs = [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), None) for n, v in feed.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([wide], "node", inputs, outputs)
    single = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return zip([value.name for value in outputs], ort_session(single, optimize=False).run(None, feed), strict=True)


def rounded_outputs(model, samples):
    """One flat array for each output, over all samples. The graph must have no subgraphs or sequences."""
    types = value_types(model)
    results = []
    for sample in samples:
        values = {tensor.name: widened(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
        values |= {name: array(value) for name, value in sample.items()}
        for node in model.graph.node:
            for name, value in run_node(node, model, values):
                with np.errstate(over="ignore"):
                    values[name] = widened(value.astype(NARROW[types[name]])) if types[name] in NARROW else value
        results.append([values[output.name].ravel() for output in model.graph.output])
    return [np.concatenate(column) for column in zip(*results, strict=True)]
