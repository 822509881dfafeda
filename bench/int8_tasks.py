"""The evaluation samples of the benchmark's models, and each one's task metric."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

Sample = dict[str, np.ndarray]


@dataclass(frozen=True)
class Metric:
    name: str
    source: str  # the function of model_inputs that yields the examples: one or two samples, then the truth
    examples: int  # how many are used by default
    # From the first output of each of an example's samples, and its truth: the little that the score needs.
    digest: Callable[[list[np.ndarray], Any], float]
    score: Callable[[np.ndarray, list[Any]], float]


def is_correct(outputs: list[np.ndarray], label: int) -> float:
    return float(outputs[0].argmax() == label)


def similarity(outputs: list[np.ndarray], _score: float) -> float:
    first, second = (tokens[0].mean(axis=0) for tokens in outputs)
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second)))


def cross_entropy(outputs: list[np.ndarray], following: np.ndarray) -> float:
    logits = outputs[0][0] - outputs[0][0].max(axis=-1, keepdims=True)
    return float(np.mean(np.log(np.exp(logits).sum(axis=-1)) - logits[np.arange(len(logits)), following[0]]))


def ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[inverse]


def percent(digests: np.ndarray, _truths: list[Any]) -> float:
    return 100 * float(digests.mean())


def spearman(digests: np.ndarray, truths: list[Any]) -> float:
    return 100 * float(np.corrcoef(ranks(digests), ranks(np.array(truths)))[0, 1])


def perplexity(digests: np.ndarray, _truths: list[Any]) -> float:
    return float(np.exp(digests.mean()))


METRICS = {
    "resnet18": Metric("top-1", "imagenet", 1625, is_correct, percent),
    "resnet50": Metric("top-1", "imagenet", 1625, is_correct, percent),
    "vit-base": Metric("top-1", "imagenet", 1625, is_correct, percent),
    "distilbert-sst2": Metric("accuracy", "sst2", 872, is_correct, percent),
    "minilm": Metric("Spearman", "stsb", 1500, similarity, spearman),
    "distilgpt2": Metric("perplexity", "wikitext2", 100, cross_entropy, perplexity),
}


def load_examples(model: str, data: Path, count: int, folder: Path) -> list[tuple[Any, ...]]:
    """The first `count` examples. They are kept in `folder`, since preparing them needs PyTorch and takes long."""
    path = folder / f"examples-{count}.pickle"
    if not path.exists():
        import export_models
        import model_inputs

        examples = getattr(model_inputs, METRICS[model].source)(data, export_models.MODELS[model].repository)
        path.write_bytes(pickle.dumps(list(islice(examples, count))))
    return pickle.loads(path.read_bytes())
