"""Small models for the tests of the command line, its configuration and its reports."""

import numpy as np
from harness import make_model, save_case


def perceptron():
    rng = np.random.default_rng(0)
    return make_model(
        """g (float[N, 16] x) => (float[N, 4] y) {
            hidden = MatMul(x, w1)
            active = Relu(hidden)
            y = MatMul(active, w2)
        }""",
        w1=rng.normal(size=(16, 32)),
        w2=rng.normal(size=(32, 4)),
    )


def perceptron_samples(count=4):
    rng = np.random.default_rng(1)
    return [{"x": rng.normal(size=(8, 16))} for _ in range(count)]


def save_perceptron(folder, count=4):
    return save_case(folder, perceptron(), perceptron_samples(count))


def unrunnable():
    """The perceptron, with an operator that no interpreter knows in the middle."""
    model = perceptron()
    model.graph.node[1].op_type, model.graph.node[1].domain = "Mystery", "com.example"
    model.opset_import.add(domain="com.example", version=1)
    active = model.graph.value_info.add()
    active.CopyFrom(model.graph.input[0])
    active.name, active.type.tensor_type.shape.dim[1].dim_value = "active", 32
    return model


def snapshot(folder):
    """Every file's contents, to show that a command changed nothing."""
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
