"""Prepares inputs with Hugging Face's own tokenizers and processors, for data/hugging_face/processor.cc.

The program carries this file's text and runs it in a child process. A request is a line of JSON, then the bytes of the
array that it announces. A reply is "mpconvert:", a line of JSON, then the bytes of each array of its samples.
"""

from __future__ import annotations

import importlib
import json
import math
import os
import re
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any, BinaryIO

Message = dict[str, Any]
Arrays = Mapping[str, Any]

# Taken from their own modules: the package's top level withholds AutoImageProcessor if PyTorch is missing.
LOADERS = {
    "text": ("tokenization_auto", "AutoTokenizer"),
    "picture": ("image_processing_auto", "AutoImageProcessor"),
    "sound": ("feature_extraction_auto", "AutoFeatureExtractor"),
}


class Refusal(Exception):
    """What is wrong with the user's files."""


def first_line(error: Exception) -> str:
    return str(error).strip().split("\n")[0] or type(error).__name__


def import_pillow_processor(name: str) -> Any:
    """Some classes, such as Mask2Former's, are withheld without PyTorch, which only their post-processing needs."""
    import transformers

    family = name.removesuffix("ImageProcessorPil").lower()
    for folder in os.listdir(os.path.join(transformers.__path__[0], "models")):
        if folder.replace("_", "") == family:
            return getattr(importlib.import_module(f"transformers.models.{folder}.image_processing_pil_{folder}"), name)
    raise ImportError(f"{name} needs PyTorch and torchvision")


@cache
def load(kind: str, path: str) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    module, name = LOADERS[kind]
    loader = getattr(importlib.import_module(f"transformers.models.auto.{module}"), name)
    try:
        return loader.from_pretrained(os.path.abspath(path), local_files_only=True, trust_remote_code=False)
    except ImportError:
        raise
    except Exception as error:
        if withheld := re.search(r"pil: (\w+)", str(error)):
            return import_pillow_processor(withheld[1]).from_pretrained(os.path.abspath(path), local_files_only=True)
        if "trust_remote_code" in str(error):
            raise Refusal(f"'{path}' needs code from the model's folder, which is never run; give arrays") from error
        raise Refusal(f"{name} can't load '{path}': {first_line(error)}") from error


def running_windows(tokenizer: Any, text: str, longest: int) -> list[Arrays]:
    """Full windows, as perplexity is measured. Each has the start token, if the tokenizer adds one."""
    ids = tokenizer(text, add_special_tokens=False)["input_ids"]
    start = [token for token in tokenizer("")["input_ids"][:1] if token == tokenizer.bos_token_id]
    size = max(longest - len(start), 1)
    starts = range(0, max(len(ids) - size, 0) + 1, size) if ids else range(0)
    return [{"input_ids": start + ids[at : at + size]} for at in starts]


def text_windows(tokenizer: Any, record: Message, longest: int) -> list[Arrays]:
    if "running" in record:
        return running_windows(tokenizer, record["running"], longest)
    if "pair" in record:
        return [tokenizer(record["text"], record["pair"], truncation=True, max_length=longest)]
    is_chat = "chat" in record
    if is_chat and not tokenizer.chat_template:
        raise Refusal("it holds chat messages, but the model has no chat template")
    if is_chat:
        awaits_answer = record["chat"][-1]["role"] != "assistant"
        text = tokenizer.apply_chat_template(record["chat"], tokenize=False, add_generation_prompt=awaits_answer)
    else:
        text = record["text"]
    whole = tokenizer(text, add_special_tokens=not is_chat)
    if len(whole["input_ids"]) <= longest:
        return [whole] if whole["input_ids"] else []
    # Each window keeps the special tokens that stand around the whole text.
    special = tokenizer(text, add_special_tokens=not is_chat, return_special_tokens_mask=True)["special_tokens_mask"]
    first, end = special.index(0), len(special) - special[::-1].index(0)
    size = longest - first - (len(special) - end)
    if size < 1:
        raise Refusal(f"{longest} tokens leave no room beside the special ones; raise --max-tokens")
    return [
        {name: row[:first] + row[at : min(at + size, end)] + row[end:] for name, row in whole.items()}
        for at in range(first, end, size)
    ]


def padded(tokenizer: Any, window: Arrays, length: int) -> Arrays:
    count = len(window["input_ids"])
    fillers = {"input_ids": tokenizer.pad_token_id or 0}
    rows = {"attention_mask": [1] * count, **window}
    return {name: [row + [fillers.get(name, 0)] * (length - count)] for name, row in rows.items()}


def tokenize(request: Message) -> tuple[Message, list[Arrays]]:
    tokenizer = load("text", request["path"])
    counts, samples = [], []
    for index, record in enumerate(request["texts"]):
        try:
            windows = text_windows(tokenizer, record, request["longest"])
            if not windows:
                raise Refusal("the text has no tokens")
        except ImportError:
            raise
        except Exception as error:
            return {"refused": index, "why": first_line(error)}, []
        counts.append(len(windows))
        samples += [padded(tokenizer, window, request["pad_to"]) for window in windows]
    return {"windows": counts}, samples


def answer(request: Message, array: Any) -> tuple[Message, list[Arrays]]:
    job, path = request["job"], request["path"]
    if job == "text":
        return tokenize(request)
    if job == "decode":
        return {"text": load("text", path).decode(request["tokens"], skip_special_tokens=True)}, []
    if job == "picture":
        from PIL import Image

        return {}, [load(job, path)(images=Image.fromarray(array), return_tensors="np")]
    if job == "sound":
        return {}, [load(job, path)(array, sampling_rate=request["rate"], return_tensors="np")]
    processor = load(request["kind"], path)
    rate, seconds = (int(getattr(processor, name, 0) or 0) for name in ("sampling_rate", "chunk_length"))
    return {"rate": rate, "seconds": seconds}, []


def serve(request: Message, payload: bytes) -> tuple[Message, list[bytes]]:
    import numpy as np

    stated = request.get("array")
    array = np.frombuffer(payload, stated["type"]).reshape(stated["shape"]).copy() if stated else None
    reply, samples = answer(request, array)
    reply["samples"], chunks = [], []
    for sample in samples:
        entries = []
        for name, value in sample.items():
            numbers = np.asarray(value)
            if numbers.dtype.kind in "fiub":
                code = "f4" if numbers.dtype.kind == "f" else "i8"
                entries.append({"name": name, "type": code, "shape": numbers.shape})
                chunks.append(numbers.astype(code).tobytes())
        reply["samples"].append(entries)
    return reply, chunks


def main(requests: BinaryIO) -> None:
    # Nothing is fetched or reported, and no deep learning framework is needed.
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", TRANSFORMERS_NO_ADVISORY_WARNINGS="1")
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # what a library prints must not end up among the replies
        for line in requests:
            request = json.loads(line)
            stated = request.get("array")
            payload = requests.read(int(stated["type"][1]) * math.prod(stated["shape"])) if stated else b""
            try:
                reply, chunks = serve(request, payload)
            except ImportError as error:
                reply, chunks = {"missing": first_line(error)}, []
            except Exception as error:
                reply, chunks = {"error": first_line(error)}, []
            replies.writelines([b"\nmpconvert:", json.dumps(reply).encode(), b"\n", *chunks])
            replies.flush()


if __name__ == "__main__":
    main(sys.stdin.buffer)
