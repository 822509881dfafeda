"""What onnxruntime-genai's builder writes. The bundled runtime lacks the newer forms, so older ones are the oracle."""

import json

import numpy as np
import pytest
from harness import convert, make_model, ort_session
from onnx import helper
from operator_cases import MICROSOFT, Case, agree, build, run_tool

RNG = np.random.default_rng(0)
HEADS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "domain": MICROSOFT}
ANGLES = [function(np.float32(RNG.normal(size=(40, 8)))) for function in (np.cos, np.sin)]


def real(*shape):
    return np.float32(RNG.normal(size=shape))


def attention(fresh, cache, total, *more, **attributes):
    lengths = [np.int32([total - 1]), np.int32(total)]
    return Case("GroupQueryAttention", 17, *fresh, *cache, *lengths, *ANGLES, *more, do_rotary=1, **HEADS, **attributes)


def in_runtime(case):
    model, feed = build([case])
    return ort_session(model).run(None, feed)


def in_tool(tmp_path, case):
    names = [f"n0_out{index}" for index in range(3)]
    results = run_tool(tmp_path, *build([case], dict.fromkeys(names, real(1, 1, 1))))
    return [results[name] for name in names]


def tokens(count):
    return [real(1, count, width) for width in (64, 32, 32)]


@pytest.mark.parametrize("capacity", [4, 6])
def test_a_windowed_cache_gives_what_a_whole_one_does(tmp_path, capacity):
    whole, windowed, total = [real(1, 2, 0, 16)] * 2, [0 * real(1, 2, capacity, 16)] * 2, 0
    for count in (3, 1, 9, 1, 1):
        fresh, total = tokens(count), total + count
        more = (None, real(1, 4, count, total))
        expected, *whole = in_runtime(attention(fresh, whole, total, *more, local_window_size=4))
        case = attention(fresh, windowed, total, *more, local_window_size=4, sliding_window_cache=1)
        actual, *windowed = in_tool(tmp_path, case)
        assert agree(expected, actual)
    held = 4 if capacity == 4 else 6
    assert agree(whole[0][:, :, -held:], windowed[0][:, :, :held])


def test_fused_norms_come_before_the_rotation(tmp_path):
    fresh, gains, cache = tokens(5), [real(16), real(16)], [real(1, 2, 0, 16)] * 2
    heads = [part.reshape(1, 5, -1, 16) for part in fresh[:2]]
    normalized = [
        (gain * x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon)).reshape(1, 5, -1)
        for x, gain, epsilon in zip(heads, gains, (0.5, 0.1), strict=True)
    ]
    expected = in_runtime(attention([*normalized, fresh[2]], cache, 5))
    actual = in_tool(tmp_path, attention(fresh, cache, 5, *[None] * 5, *gains, qk_norm_epsilon=0.5, k_norm_epsilon=0.1))
    assert all(map(agree, expected, actual))


def test_padding_of_a_chunk_stays_out_of_the_cache(tmp_path):
    fresh, cache = tokens(5), [real(1, 2, 12, 16), real(1, 2, 12, 16)]
    expected = in_runtime(attention([part[:, :3] for part in fresh], cache, 7))
    actual = in_tool(tmp_path, attention(fresh, cache, 7, *[None] * 7, np.int32([3])))
    assert agree(expected[0], actual[0][:, :3])
    assert agree(expected[1][:, :, :7], actual[1][:, :, :7])


def with_microsoft(model):
    model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    return model


def decoder(attributes=""):
    text = f"""g (int64[B,T] input_ids, int64[B,A] attention_mask, float[B,2,P,16] past_k, float[B,2,P,16] past_v)
        => (float[B,T,128] logits, float[B,2,A,16] present_k, float[B,2,A,16] present_v) {{
        e = Gather(table, input_ids) qkv = MatMul(e, w) count = ReduceSum<keepdims=0>(attention_mask, one)
        last = Sub(count, one) last32 = Cast<to=6>(last)
        longest = ReduceMax<keepdims=0>(count) total = Cast<to=6>(longest)
        a, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>(
            qkv, "", "", past_k, past_v, last32, total)
        logits = MatMul(a, v) }}"""
    return with_microsoft(make_model(text, one=[1], table=real(128, 64), w=real(64, 128) / 8, v=real(64, 128) / 8))


TEXTS = [{"input_ids": ids} for ids in RNG.integers(0, 128, (12, 1, 12))]


def test_tokens_are_enough_for_a_windowed_cache(tmp_path):
    result = convert(tmp_path, decoder(", local_window_size=8, sliding_window_cache=1"), TEXTS, "--dtype", "fp16")
    assert result.report["verdict"] == "pass"


@pytest.mark.parametrize(("options", "compute"), [((), "fp32"), (("--io-dtype", "convert"), "fp16")])
def test_no_cast_stands_on_a_shared_cache(tmp_path, options, compute):
    (tmp_path / "genai_config.json").write_text(json.dumps({"search": {"past_present_share_buffer": True}}))
    result = convert(tmp_path, decoder(), TEXTS, "--dtype", "fp16", *options)
    assert (result.node("a")["format"], result.node("qkv")["format"]) == (compute, "fp16")
    casts = [node for node in result.model.graph.node if node.op_type == "Cast"]
    assert not [node for node in casts if node.input[0].startswith("past") or node.output[0].startswith("present")]


def test_the_share_counts_the_experts(tmp_path):
    text = """g (float[T,32] x) => (float[T,32] y) { scores = MatMul(x, router)
        o = com.microsoft.MoE<k=2, activation_type="silu">(x, scores, up, "", down) y = Add(x, o) }"""
    model = with_microsoft(make_model(text, router=real(32, 4), up=real(4, 64, 32) / 6, down=real(4, 32, 64) / 8))
    samples = [{"x": real(3, 32)} for _ in range(4)]
    result = convert(tmp_path, model, samples, "--dtype", "fp16", "--min-share", 0.9, "--min-sqnr", 10, expect=1)
    assert result.node("o")["multiply_adds"] == result.node("scores")["multiply_adds"] * 2 * 2 * 64 // 4
    assert "--min-share" in result.report["reason"]
