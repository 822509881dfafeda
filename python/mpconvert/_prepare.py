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
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

Message = dict[str, Any]
Arrays = Mapping[str, Any]

# Taken from their own modules: the package's top level withholds AutoImageProcessor if PyTorch is missing.
LOADERS = {
    "text": ("tokenization_auto", "AutoTokenizer"),
    "picture": ("image_processing_auto", "AutoImageProcessor"),
    "sound": ("feature_extraction_auto", "AutoFeatureExtractor"),
}
PROCESSOR_KEYS = ("kind", "path", "settings", "model_type", "steps")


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


def load(kind: str, folder: str, shown: str) -> Any:
    """`shown` is what messages call the folder."""
    import transformers

    transformers.logging.set_verbosity_error()
    module, name = LOADERS[kind]
    loader = getattr(importlib.import_module(f"transformers.models.auto.{module}"), name)
    try:
        return loader.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    except ImportError:
        raise
    except Exception as error:
        if withheld := re.search(r"pil: (\w+)", str(error)):
            return import_pillow_processor(withheld[1]).from_pretrained(folder, local_files_only=True)
        if "trust_remote_code" in str(error):
            raise Refusal(f"'{shown}' needs code from the model's folder, which is never run; give arrays") from error
        if str(error).startswith("Unrecognized") and kind != "text":  # it goes on to list every model type
            raise Refusal(f"'{shown}' names no processor that transformers {transformers.__version__} has") from error
        raise Refusal(f"{name} can't load '{shown}': {first_line(error).replace(folder, shown)}") from error


@cache
def load_tokenizer(folder: str) -> Any:
    return load("text", os.path.abspath(folder), folder)


def load_processor(request: Message, changes: Message) -> Any:
    """The Auto classes read only files, and take nested settings only from a folder. So they get one of our own."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "preprocessor_config.json").write_text(json.dumps(request["settings"] | changes))
        Path(folder, "config.json").write_text(json.dumps({"model_type": request["model_type"]}))
        return load(request["kind"], folder, request["path"])


def has_picture_class(request: Message) -> bool:
    from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

    return not request["model_type"] or request["model_type"] in IMAGE_PROCESSOR_MAPPING_NAMES


def larger(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: larger(item) for key, item in value.items()}
    return [larger(item) for item in value] if isinstance(value, list) else 2 * value + 1


class PictureSteps:
    """An image processor with the user's options. Each replaces its step, or is added if the class has no such step."""

    def __init__(self, request: Message) -> None:
        from PIL import Image

        self.request, self.stated = request, request["steps"]
        self.changes: Message = {}
        self.added: set[str] = set()
        plain, stated = load_processor(request, {}), self.stated
        if "interpolation" in stated:
            self.changes["resample"] = int(Image.Resampling[stated["interpolation"].upper()])
        if "colour_order" in stated:
            self.changes["do_flip_channel_order"] = False
        if sides := stated.get("resize"):
            names = ["shortest_edge"] if len(sides) == 1 else ["height", "width"]
            self.replace("do_resize", size=dict(zip(names, sides, strict=True)))
        if sides := stated.get("crop"):
            self.replace("do_center_crop", crop_size={"height": sides[0], "width": sides[1]})
        if "scale" in stated:
            self.replace("do_rescale", rescale_factor=stated["scale"])
        if "mean" in stated or "std" in stated:
            own = (plain.image_mean, plain.image_std) if getattr(plain, "do_normalize", False) else (0, 1)
            self.mean, self.std = stated.get("mean", own[0]), stated.get("std", own[1])
            if any(len(stated.get(key, [0])) not in (1, 3) for key in ("mean", "std")):
                raise Refusal("--mean and --std take one value, or one for each of the 3 channels")
            if 0 in stated.get("std", []):
                raise Refusal("the standard deviation can't be 0")
            mean, std = (row[0] if isinstance(row, list) and len(row) == 1 else row for row in (self.mean, self.std))
            self.replace("do_normalize", image_mean=mean, image_std=std)
        self.processor = load_processor(request, self.changes)
        name = type(plain).__name__.removesuffix("Pil")
        if "do_rescale" in self.added:
            raise Refusal(f"{name} has no step that --pixel-scale could replace; save the samples as arrays")
        if "do_center_crop" in self.added and getattr(plain, "do_pad", False):
            raise Refusal(f"{name} pads, and has no step that --crop could replace; save the samples as arrays")

    def replace(self, switch: str, **values: Any) -> None:
        """A class passes over settings that it has no step for, so see whether other values give other pixels."""
        import numpy as np
        from PIL import Image

        probe = Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8))
        try:
            first, second = (
                load_processor(self.request, self.changes | {switch: True} | tried)(images=probe)["pixel_values"]
                for tried in (values, larger(values))
            )
            has_step = not np.array_equal(first, second)
        except (KeyError, TypeError, ValueError):  # as for a short side, where it takes only a height and a width
            has_step = False
        self.changes |= {switch: True} | values if has_step else {switch: False}
        if not has_step:
            self.added.add(switch)

    def __call__(self, pixels: Any) -> Arrays:
        import numpy as np
        from PIL import Image
        from transformers import image_transforms

        picture = Image.fromarray(pixels[..., ::-1] if self.stated.get("colour_order") == "bgr" else pixels)
        if "do_resize" in self.added:
            sides = self.stated["resize"]
            height, width = sides if len(sides) == 2 else (sides[0] * n // min(picture.size) for n in pixels.shape[:2])
            resample = getattr(self.processor, "resample", None)
            picture = picture.resize((width, height), Image.Resampling.BILINEAR if resample is None else resample)
        arrays = dict(self.processor(images=picture, return_tensors="np"))
        if "do_center_crop" in self.added:
            planes = arrays["pixel_values"][0]
            arrays["pixel_values"] = image_transforms.center_crop(planes, self.stated["crop"], None, "channels_first")[
                None
            ]
        if "do_normalize" in self.added:
            mean, std = (np.reshape(row, (-1, 1, 1)) for row in (self.mean, self.std))
            arrays["pixel_values"] = (arrays["pixel_values"] - mean) / std
        if self.stated.get("layout") == "nhwc":
            arrays["pixel_values"] = np.moveaxis(arrays["pixel_values"], -3, -1)
        return arrays


@cache
def media_processor(description: str) -> Any:
    request = json.loads(description)
    return PictureSteps(request) if request["kind"] == "picture" else load_processor(request, {})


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
    tokenizer = load_tokenizer(request["path"])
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
        return {"text": load_tokenizer(path).decode(request["tokens"], skip_special_tokens=True)}, []
    if request["kind"] == "picture" and not has_picture_class(request):
        return {"has_class": False}, []
    processor = media_processor(json.dumps({key: request.get(key) for key in PROCESSOR_KEYS}))
    if job == "picture":
        return {}, [processor(array)]
    if job == "sound":
        return {}, [processor(array, sampling_rate=request["rate"], return_tensors="np")]
    rate, seconds = (int(getattr(processor, name, 0) or 0) for name in ("sampling_rate", "chunk_length"))
    return {"has_class": True, "rate": rate, "seconds": seconds}, []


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
