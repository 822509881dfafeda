"""Quantizes a Llama or GPT-2 checkpoint with llama.cpp's own programs, and reads its KL divergence from them."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  # lets safetensors read bf16 into NumPy
import numpy as np
from safetensors.numpy import load_file

Config = dict[str, Any]


def llama_tensors(weights: dict[str, np.ndarray], config: Config) -> Iterator[tuple[str, np.ndarray]]:
    """llama.cpp rotates neighbouring channels, where Hugging Face pairs the halves of a head."""
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, weight in weights.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            yield name, weight.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        else:
            yield name, weight


def gpt2_tensors(weights: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Its layers are stored as [inputs, outputs], beside their causal masks."""
    for name, weight in weights.items():
        if not name.endswith((".attn.bias", ".attn.masked_bias")):
            yield name.removeprefix("transformer."), weight.T if ".c_" in name else weight


def write_gguf(checkpoint: Path, path: Path) -> None:
    config = json.loads((checkpoint / "config.json").read_text())
    is_llama = config["model_type"] == "llama"
    writer = gguf.GGUFWriter(path, config["model_type"])
    weights = load_file(checkpoint / "model.safetensors")
    layers = config["num_hidden_layers" if is_llama else "n_layer"]
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings" if is_llama else "n_positions"])
    writer.add_embedding_length(config["hidden_size" if is_llama else "n_embd"])
    writer.add_feed_forward_length(config["intermediate_size"] if is_llama else 4 * config["n_embd"])
    writer.add_head_count(config["num_attention_heads" if is_llama else "n_head"])
    if is_llama:
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
    else:
        writer.add_layer_norm_eps(config["layer_norm_epsilon"])

    tokenizer = json.loads((checkpoint / "tokenizer.json").read_text())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm" if is_llama else "gpt-2")
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA if is_llama else gguf.MODEL_ARCH.GPT2, layers)
    for name, weight in llama_tensors(weights, config) if is_llama else gpt2_tensors(weights):
        own_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(own_name, np.ascontiguousarray(weight, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


class Peer:
    """Holds the fp32 file, its importance matrix and its logits in `scratch`. The programs are found on the PATH."""

    def __init__(self, checkpoint: Path, texts: Path, scratch: Path, windows: int, calibration_windows: int) -> None:
        self.scratch = scratch
        self.original, self.importance = scratch / "fp32.gguf", scratch / "importance.gguf"
        self.scoring = ["-f", texts / "test.txt", "-c", 512, "--chunks", windows]
        self.scoring += ["--kl-divergence-base", scratch / "logits.bin"]
        write_gguf(checkpoint, self.original)
        calibration = ["-f", texts / "calibration.txt", "-c", 512, "--chunks", calibration_windows, "--no-ppl"]
        run("llama-imatrix", "-m", self.original, "-o", self.importance, *calibration)
        run("llama-perplexity", "-m", self.original, *self.scoring)

    def measure(self, kind: str) -> tuple[float, float]:
        """The megabytes and the KL divergence of a type such as Q4_K_M."""
        path = self.scratch / "quantized.gguf"
        run("llama-quantize", "--imatrix", self.importance, self.original, path, kind)
        output = run("llama-perplexity", "-m", path, *self.scoring, "--kl-divergence")
        return path.stat().st_size / 1e6, float(re.findall(r"Mean\s+KLD:\s*(\S+)", output)[0])
