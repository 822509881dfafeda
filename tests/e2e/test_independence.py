"""A proof is strong only on enough samples whose contents took no part in the conversion."""

import json

import numpy as np
import pytest
from comparing import validate
from harness import convert, make_model, mpconvert, ort_outputs, save_case, sqnr_db

RNG = np.random.default_rng(0)
W = RNG.normal(size=(32, 10))
MODEL = make_model("g (float[N,32] x) => (float[N,10] logits) { logits = MatMul(x, w) }", w=W)
ROWS = RNG.normal(size=(400, 32)).astype(np.float32)
INT8 = ("--dtype", "int8", "--runtime", "bundled")


def samples(rows):
    return [{"x": row[None]} for row in rows]


def reasons(report):
    return "; ".join(report["proof_reasons"])


def test_copies_count_once(tmp_path):
    once = convert(tmp_path / "once", MODEL, samples(ROWS[:40]), *INT8).report
    thrice = convert(tmp_path / "thrice", MODEL, 3 * samples(ROWS[:40]), *INT8).report
    assert once["proof"] == thrice["proof"] == "strong"
    assert (once["samples"], once["converted_sha256"]) == (thrice["samples"], thrice["converted_sha256"])
    assert "saw the samples" in reasons(convert(tmp_path / "few", MODEL, 20 * samples(ROWS[:3]), *INT8).report)


@pytest.mark.parametrize(("first", "judged", "proof"), [(40, 24, "strong"), (32, 16, "strong"), (20, 24, "weak")])
def test_eval_data_counts_as_far_as_its_rows_are_new_however_they_are_stored(tmp_path, first, judged, proof):
    np.save(tmp_path / "eval.npy", ROWS[first : first + 24].astype(np.float64))
    batches = [{"x": ROWS[start : start + 4]} for start in range(0, 40, 4)]
    report = convert(tmp_path, MODEL, batches, *INT8, "--eval-data", tmp_path / "eval.npy").report
    assert (report["samples"]["validation"], report["proof"]) == (judged, proof)


def test_samples_that_made_the_statistics_are_not_held_out(tmp_path):
    path, data = save_case(tmp_path / "all", MODEL, samples(ROWS[:48]))
    stats = tmp_path / "s.json"
    mpconvert("calibrate", path, "--data", data, "--stats-only", "--stats", stats)

    def with_stats(name, rows):
        return convert(tmp_path / name, MODEL, samples(rows), *INT8, "--stats", stats).report

    assert "also made the statistics" in reasons(with_stats("shuffled", ROWS[47:5:-1]))
    assert with_stats("others", ROWS[48:96])["proof"] == "strong"
    stats.write_text(
        json.dumps({key: value for key, value in json.loads(stats.read_text()).items() if key != "sample_hashes"})
    )
    assert "does not say which samples" in reasons(with_stats("unknown", ROWS[48:96]))


@pytest.mark.parametrize(("count", "judged", "proof"), [(32, 16, "strong"), (10, 10, "weak")])
def test_retries_leave_half_of_the_held_out_samples_in_reserve_if_there_are_enough(tmp_path, count, judged, proof):
    np.save(tmp_path / "loud.npy", 5 * ROWS[100 : 100 + count])
    options = ("--eval-data", tmp_path / "loud.npy", "--min-sqnr", 30)
    report = convert(tmp_path, MODEL, samples(ROWS[:16]), *INT8, *options).report
    assert report["search"]["retries"] > 0
    assert (report["samples"]["validation"], report["proof"]) == (judged, proof)


def test_a_score_of_all_samples_is_no_proof_but_one_of_eval_data_is(tmp_path):
    options = (*INT8, "--max-metric-drop", 1, "--metric-command", "echo 1; :")
    assert "--eval-data" in reasons(convert(tmp_path, MODEL, samples(ROWS[:40]), *options).report)
    np.save(tmp_path / "eval.npy", ROWS[40:50])
    report = convert(tmp_path, MODEL, samples(ROWS[:40]), *options, "--eval-data", tmp_path / "eval.npy").report
    assert report["proof"] == "strong"


@pytest.mark.parametrize(
    ("count", "limit", "words"), [(298, 0.99, "it takes 299"), (299, 0.99, ""), (400, 1, "no number")]
)
def test_a_rate_passes_as_measured_and_is_proven_by_its_confidence_bound(tmp_path, count, limit, words):
    options = ("--min-agreement", limit, "--runtime", "bundled")
    report = validate(tmp_path, MODEL, MODEL, samples(ROWS[:count]), *options)
    assert words in reasons(report)
    assert report["proof"] == ("weak" if words else "strong")


@pytest.mark.parametrize(("filler", "words"), [(0.0, "is all zeros"), (np.nan, "holds nothing finite")])
def test_samples_without_contents_calibrate_nothing(tmp_path, filler, words):
    empty = [{"x": np.full((rows, 32), filler)} for rows in range(1, 21)]
    path, data = save_case(tmp_path / "alone", MODEL, empty)
    assert words in mpconvert("calibrate", path, "--data", data, expect=2).stderr
    mixed, clean = (
        convert(tmp_path / name, MODEL, samples(ROWS[:8]) + more, "--dtype", "int8")
        for name, more in (("mixed", empty), ("clean", []))
    )
    assert mixed.report["converted_sha256"] == clean.report["converted_sha256"]
    assert sqnr_db(*ort_outputs(MODEL, samples(ROWS[:8])), *ort_outputs(mixed.model, samples(ROWS[:8]))) > 30


def test_no_option_takes_a_stated_limit_away(tmp_path):
    case = (tmp_path, MODEL, MODEL, samples(ROWS[:8]), "--ignore-output", "*")
    assert "--ignore-output leaves it no output" in validate(*case, "--min-sqnr", 30, expect=1)["reason"]
    (tmp_path / "b.json").write_text('{"budgets": {"logits": {"min_sqnr": 20}}}')
    assert "drop one of the two" in validate(*case, "--config", tmp_path / "b.json", expect=2)
    command = f"if [ -e {tmp_path}/seen ]; then echo 0; else touch {tmp_path}/seen; echo 100; fi; :"
    assert "score is 100" in validate(*case, "--max-metric-drop", 1, "--metric-command", command, expect=1)["reason"]
