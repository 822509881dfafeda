"""Small models for the int8 tests, and ways to look into what was written."""

import numpy as np
from harness import all_nodes, convert, make_model, ort_outputs, sqnr_db
from onnx import helper, numpy_helper


def normal(seed, *shape, fan_in=1):
    return np.random.default_rng(seed).normal(size=shape) / np.sqrt(fan_in)


def kernel(seed, *shape):
    return normal(seed, *shape, fan_in=np.prod(shape[1:]))


def dense(seed, *shape):
    return normal(seed, *shape, fan_in=shape[-2])


def draws(*shape, count=12):
    return [{"x": normal(100 + index, *shape)} for index in range(count)]


def quantize(folder, model, samples, *options, expect=0):
    """The first plan, which no search has repaired."""
    return convert(folder, model, samples, "--dtype", "int8", "--no-search", *options, expect=expect)


def deployed_sqnr(model, converted, samples):
    """Of the worst output, in ONNX Runtime's fused kernels."""
    return min(map(sqnr_db, ort_outputs(model, samples), ort_outputs(converted.model, samples)))


class Written:
    """Looks up the nodes and constants of a model, subgraphs included."""

    def __init__(self, model):
        self.nodes = {node.name: node for node in all_nodes(model.graph)}
        self.producers = {name: node for node in self.nodes.values() for name in node.output}
        graphs = [model.graph, *(a.g for node in self.nodes.values() for a in node.attribute if a.HasField("g"))]
        self.constants = {t.name: numpy_helper.to_array(t) for graph in graphs for t in graph.initializer}

    def of_type(self, op_type):
        return [node for node in self.nodes.values() if node.op_type == op_type]

    def source(self, node, index):
        """The operator that makes an input of the named node; None for constants and graph inputs."""
        producer = self.producers.get(self.nodes[node].input[index])
        return producer and producer.op_type

    def readers(self, node):
        return [other.op_type for other in self.nodes.values() if self.nodes[node].output[0] in other.input]

    def dequantized(self, node, index):
        """The codes (None if computed), scale, zero point and axis behind an input of the named node."""
        producer = self.producers[self.nodes[node].input[index]]
        assert producer.op_type == "DequantizeLinear"
        codes, scale, zero_point = (self.constants.get(name) for name in [*producer.input, ""][:3])
        return codes, scale, zero_point, next((helper.get_attribute_value(a) for a in producer.attribute), None)

    def tensors(self, dtype, least=2):
        return [array for array in self.constants.values() if array.dtype == dtype and array.size >= least]


def residual_network():
    model = make_model(
        """g (float[1,3,16,16] x) => (float[1,10] y) {
            stem = Conv<pads=[1,1,1,1]>(x, w1, b1)
            active = Relu(stem)
            pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(active)
            spread = Conv<pads=[1,1,1,1], group=16>(pooled, w2, b2)
            capped = Clip(spread, zero, six)
            mixed = Conv(capped, w3, b3)
            summed = Add(mixed, pooled)
            block = Relu(summed)
            side = Conv(block, w4)
            side_active = Relu(side)
            joined = Concat<axis=1>(block, side_active)
            mean = GlobalAveragePool(joined)
            flat = Flatten(mean)
            y = Gemm<transB=1>(flat, w5, b5)
        }""",
        w1=kernel(1, 16, 3, 3, 3),
        b1=0.1 * normal(2, 16),
        w2=3 * kernel(3, 16, 1, 3, 3),
        b2=0.1 * normal(4, 16),
        w3=kernel(5, 16, 16, 1, 1),
        b3=0.1 * normal(6, 16),
        w4=kernel(7, 8, 16, 1, 1),
        w5=kernel(8, 10, 24),
        b5=0.1 * normal(9, 10),
        zero=0.0,
        six=6.0,
    )
    return model, draws(1, 3, 16, 16)


def attention_block(batch="1"):
    model = make_model(
        f"""g (float[{batch},12,32] x) => (float[{batch},12,32] y) {{
            normed = LayerNormalization(x, gain, offset)
            q0 = MatMul(normed, wq)
            q = Add(q0, bq)
            k = MatMul(normed, wk)
            v = MatMul(normed, wv)
            kt = Transpose<perm=[0,2,1]>(k)
            raw = MatMul(q, kt)
            scores = Mul(raw, scale)
            masked = Add(scores, mask)
            attention = Softmax(masked)
            context = MatMul(attention, v)
            projected = MatMul(context, wo)
            y = Add(projected, x)
        }}""",
        gain=1 + 0.1 * normal(1, 32),
        offset=0.1 * normal(2, 32),
        bq=normal(3, 32),
        scale=32**-0.5,
        mask=np.where(np.tri(12), 0, -1e4),
        **{name: dense(4 + index, 32, 32) for index, name in enumerate(("wq", "wk", "wv", "wo"))},
    )
    return model, draws(1, 12, 32)


def one_matmul():
    return make_model("g (float[8,64] x) => (float[8,32] y) { y = MatMul(x, w) }", w=dense(1, 64, 32)), draws(8, 64)
