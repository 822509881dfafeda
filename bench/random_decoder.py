"""Writes a Llama with random weights, in the operators and the layout of onnxruntime-genai's builder."""

import json
import shutil
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper


class Llama(NamedTuple):
    """The defaults are those of Llama 3.2 1B, whose table of 263 million weights is also its output layer."""

    vocabulary: int = 128256
    width: int = 2048
    hidden: int = 8192
    layers: int = 16
    heads: int = 32
    key_heads: int = 8
    positions: int = 2048


class Builder:
    """Streams the weights to their file."""

    def __init__(self, data: BinaryIO) -> None:
        self.data = data
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def constant(self, name: str, array: np.ndarray) -> str:
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=array.shape)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", "model.onnx.data"), ("offset", self.data.tell()), ("length", 4 * array.size)):
            tensor.external_data.add(key=key, value=str(value))
        self.data.write(np.ascontiguousarray(array, np.float32).data)
        self.weights.append(tensor)
        return name

    def normal(self, rows: int, columns: int, deviation: float) -> np.ndarray:
        return self.random.standard_normal((rows, columns), np.float32) * np.float32(deviation)

    def node(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
        return output

    def layer(self, x: str, name: str, depth: int, channels: int) -> str:
        return self.node("MatMul", [x, self.constant(f"{name}.w", self.normal(depth, channels, depth**-0.5))], name)

    def normalize(self, x: str, name: str, width: int) -> str:
        gain = self.constant(f"{name}.gain", np.ones(width))
        return self.node("SimplifiedLayerNormalization", [x, gain], name, axis=-1, epsilon=1e-5)


def write_decoder(folder: Path, tokenizer: Path, shape: Llama) -> int:
    """`tokenizer` is a folder with one whose ids lie within the vocabulary. Returns the number of weights."""
    folder.mkdir()
    head_size = shape.width // shape.heads
    cache: list[str | int] = ["batch", shape.key_heads, "past", head_size]
    inputs = [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "new"])]
    inputs.append(helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch", "all"]))
    outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", "new", shape.vocabulary])]
    with (folder / "model.onnx.data").open("wb") as data:
        add = Builder(data)
        angles = np.outer(np.arange(shape.positions), 1e4 ** -(np.arange(0, head_size, 2) / head_size))
        rotary = [add.constant("cosines", np.cos(angles)), add.constant("sines", np.sin(angles))]
        one = add.node("Constant", [], "one", value_ints=[1])
        lengths = add.node("ReduceSum", ["attention_mask", one], "lengths", keepdims=0)
        last = add.node("Cast", [add.node("Sub", [lengths, one], "last64")], "last", to=TensorProto.INT32)
        total = add.node("Cast", [add.node("ReduceMax", [lengths], "all64", keepdims=0)], "all", to=TensorProto.INT32)
        table = add.constant("table", add.normal(shape.vocabulary, shape.width, 2 * shape.width**-0.5))
        x = add.node("Gather", [table, "input_ids"], "x0")
        for n in range(shape.layers):
            normed = add.normalize(x, f"before{n}", shape.width)
            widths = {"q": shape.width, "k": shape.key_heads * head_size, "v": shape.key_heads * head_size}
            operands = [add.layer(normed, f"{name}{n}", shape.width, width) for name, width in widths.items()]
            pasts, presents = ([f"{stem}.{n}.key", f"{stem}.{n}.value"] for stem in ("past_key_values", "present"))
            inputs += [helper.make_tensor_value_info(name, TensorProto.FLOAT, cache) for name in pasts]
            outputs += [
                helper.make_tensor_value_info(name, TensorProto.FLOAT, [*cache[:2], "all", head_size])
                for name in presents
            ]
            heads = {"num_heads": shape.heads, "kv_num_heads": shape.key_heads, "do_rotary": 1}
            add.node("GroupQueryAttention", [*operands, *pasts, last, total, *rotary], f"attended{n}", **heads)
            add.nodes[-1].domain = "com.microsoft"
            add.nodes[-1].output.extend(presents)
            x = add.node("Add", [x, add.layer(f"attended{n}", f"o{n}", shape.width, shape.width)], f"middle{n}")
            normed = add.normalize(x, f"between{n}", shape.width)
            gate, up = (add.layer(normed, f"{name}{n}", shape.width, shape.hidden) for name in ("gate", "up"))
            opened = add.node("Mul", [gate, add.node("Sigmoid", [gate], f"sigmoid{n}")], f"silu{n}")
            down = add.layer(add.node("Mul", [opened, up], f"gated{n}"), f"down{n}", shape.hidden, shape.width)
            x = add.node("Add", [x, down], f"x{n + 1}")
        add.node("MatMul", [add.normalize(x, "final", shape.width), add.node("Transpose", [table], "head")], "logits")
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(add.nodes, "llama", inputs, outputs, add.weights)
    (folder / "model.onnx").write_bytes(
        helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    )
    config = {"architectures": ["LlamaForCausalLM"], "max_position_embeddings": shape.positions}
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tokenizer / name, folder / name)
    return sum(int(np.prod(weight.dims)) for weight in add.weights)
