"""Tiny model folders, laid out as Hugging Face's exporters write them."""

import json
import wave

import numpy as np
import onnx
from harness import make_model, ort_session
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
WORDS = SPECIAL + [f"w{index}" for index in range(60)]
WIDTH = 64


def normal(seed, *shape):
    return (np.random.default_rng(seed).standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def save_tokenizer(folder, adds_special=True, **config):
    """The word wN has the id N + 4."""
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(SPECIAL)
    if adds_special:
        tokenizer.post_processor = processors.TemplateProcessing(
            "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
        )
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]", "unk_token": "[UNK]"}
    names = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
    write_json(folder / "tokenizer_config.json", settings | names | config)
    tokenizer.save(str(folder / "tokenizer.json"))


def sentences(count, seed=0, length=6):
    rng = np.random.default_rng(seed)
    return "".join(" ".join(rng.choice(WORDS[4:], length)) + "\n" for _ in range(count))


def save_wave(path, samples, rate=16000):
    """`samples` has a column for each channel, if there are several."""
    with wave.open(str(path), "wb") as file:
        file.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(np.round(samples * 32768).astype("<i2").tobytes())


def save_language_model(folder):
    """Its cache holds the embeddings so far, and each token's logits follow from their running sum."""
    text = f"""g (int64[1,T] input_ids, int64[1,A] attention_mask, float[1,1,P,{WIDTH}] past_key_values)
        => (float[1,T,{len(WORDS)}] logits, float[1,1,A,{WIDTH}] present) {{
        new = Gather(table, input_ids)  wide = Unsqueeze(new, ones)  present = Concat<axis=2>(past_key_values, wide)
        before = ReduceSum<keepdims=0>(past_key_values, twos)  sums = CumSum(new, one)  all = Add(sums, before)
        mixed = MatMul(all, inner)  hidden = Sin(mixed)  logits = MatMul(hidden, head) }}"""
    axes = {"ones": np.array([1]), "twos": np.array([2]), "one": np.int64(1)}
    weights = {"table": 4 * normal(1, len(WORDS), WIDTH), "inner": normal(2, WIDTH, WIDTH)}
    folder.mkdir()
    onnx.save(make_model(text, head=3 * normal(3, WIDTH, len(WORDS)), **weights, **axes), folder / "model.onnx")
    write_json(folder / "config.json", {"architectures": ["TinyForCausalLM"]})
    save_tokenizer(folder, adds_special=False)


def decoder_graph(has_past, tag=""):
    """The body of a decoder in Optimum's names. `tag` keeps the names of two branches apart."""
    if has_past:
        start = """cross@ = Identity(past_key_values__0__encoder__key)
            own@ = Concat<axis=2>(past_key_values__0__decoder__key, wide@)
            before@ = ReduceSum<keepdims=0>(past_key_values__0__decoder__key, twos)  all@ = Add(sums@, before@)"""
    else:
        start = """keys@ = MatMul(encoder_hidden_states, cross_weight)  cross@ = Unsqueeze(keys@, ones)
            own@ = Identity(wide@)  all@ = Identity(sums@)"""
    return f"""new@ = Gather(table, input_ids)  wide@ = Unsqueeze(new@, ones)  sums@ = CumSum(new@, one)  {start}
        context@ = ReduceSum<keepdims=0>(cross@, twos)  both@ = Add(all@, context@)  mixed@ = MatMul(both@, inner)
        hidden@ = Sin(mixed@)  scores@ = MatMul(hidden@, head)  out@ = Add(scores@, ending)""".replace("@", tag)


def with_dots(graph):
    """ONNX's text syntax has no dots in names."""
    for value in [*graph.input, *graph.output]:
        value.name = value.name.replace("__", ".")
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name.replace("__", ".") for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                with_dots(attribute.g)


def save_translator(folder):
    """An encoder and the three forms of a decoder. Texts end at [SEP]."""
    cache = (
        f"float[B,1,P,{WIDTH}] past_key_values__0__decoder__key, float[B,1,S,{WIDTH}] past_key_values__0__encoder__key"
    )
    states, ids = f"float[B,S,{WIDTH}] encoder_hidden_states", "int64[B,T] input_ids, int64[B,S] encoder_attention_mask"
    results = f"float[B,T,{len(WORDS)}] logits, float[B,1,A,{WIDTH}] present__0__decoder__key"
    first_results = f"{results}, float[B,1,S,{WIDTH}] present__0__encoder__key"
    named = "logits = Identity(out)  present__0__decoder__key = Identity(own)"

    def branch(has_past, tag):
        outputs = f"float[B,T,{len(WORDS)}] out{tag}, float[B,1,A,{WIDTH}] own{tag}, float[B,1,S,{WIDTH}] cross{tag}"
        return f"b{tag} () => ({outputs}) {{ {decoder_graph(has_past, tag)} }}"

    texts = {
        "encoder_model": f"""g (int64[B,S] input_ids, int64[B,S] attention_mask)
            => (float[B,S,{WIDTH}] last_hidden_state) {{
            new = Gather(table, input_ids)  mixed = MatMul(new, inner)  last_hidden_state = Tanh(mixed) }}""",
        "decoder_model": f"""g ({ids}, {states}) => ({first_results}) {{
            {decoder_graph(False)}  {named}  present__0__encoder__key = Identity(cross) }}""",
        "decoder_with_past_model": f"g ({ids}, {cache}) => ({results}) {{ {decoder_graph(True)}  {named} }}",
        "decoder_model_merged": f"""g ({ids}, {states}, {cache}, bool[1] use_cache_branch) => ({first_results}) {{
            logits, present__0__decoder__key, present__0__encoder__key = If(use_cache_branch)
            <then_branch = {branch(True, "1")}, else_branch = {branch(False, "0")}> }}""",
    }
    ending = np.zeros(len(WORDS), np.float32)
    ending[:4] = [-99, -99, -99, 4]
    weights = {"table": 4 * normal(1, len(WORDS), WIDTH), "inner": normal(2, WIDTH, WIDTH), "ending": ending}
    weights |= {"head": 3 * normal(3, WIDTH, len(WORDS)), "cross_weight": normal(4, WIDTH, WIDTH)}
    weights |= {"ones": np.array([1]), "twos": np.array([2]), "one": np.int64(1)}
    folder.mkdir()
    for name, text in texts.items():
        used = {key: value for key, value in weights.items() if f"{key})" in text or f"({key}," in text}
        model = make_model(text, **used)
        with_dots(model.graph)
        onnx.save(model, folder / f"{name}.onnx")
    write_json(folder / "config.json", {"decoder_start_token_id": 0, "eos_token_id": 3})
    save_tokenizer(folder)


def translations(folder, prompts, first, later):
    encoder, *decoders = (ort_session(onnx.load(folder / f"{name}.onnx")) for name in ("encoder_model", first, later))
    texts = []
    for line in prompts.splitlines():
        ids = np.array([[2, *map(WORDS.index, line.split()), 3]])
        known = {f"past_key_values.0.{side}.key": np.zeros((1, 1, 0, 64), "f") for side in ("encoder", "decoder")}
        known["encoder_attention_mask"] = mask = np.ones_like(ids)
        known["encoder_hidden_states"] = encoder.run(None, {"input_ids": ids, "attention_mask": mask})[0]
        text = [0]
        while text[-1] != 3 and len(text) <= 128:
            decoder = decoders[len(text) > 1]
            known |= {"input_ids": np.array([text[-1:]]), "use_cache_branch": np.array([len(text) > 1])}
            logits, *caches = decoder.run(None, {value.name: known[value.name] for value in decoder.get_inputs()})
            known |= dict(zip(["past_key_values.0.decoder.key", "past_key_values.0.encoder.key"], caches, strict=False))
            text.append(int(logits[0, -1].argmax()))
        texts.append(text)
    return texts
