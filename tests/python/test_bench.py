import json
import statistics
import sys

import numpy as np
import onnx
import pytest

from onnxruntime_ep_brolly import benchmark, kernel_profile, latency
from support.graph import Graph

QUICK = ("--steps", 4, "--repeats", 2, "--threads", 2)
on_cpu = pytest.mark.only_on("cpu")

# Answers as llama-bench does, with rates from which the test can tell the cases apart.
LLAMA_BENCH = """
import json, sys
given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
assert (given["-fa"], given["-ub"], given["-o"]) == ("1", "2048", "json")
steps = int(given["-n"])
print(json.dumps([
    {"n_prompt": p, "n_gen": steps, "n_depth": d, "samples_ts": [1, 100 + p + d, 9999]}
    for p in map(int, given["-p"].split(","))
    for d in map(int, given.get("-d", "0").split(","))
]))
"""


def test_every_case_runs_on_the_backend(command, brolly):
    cases = ("--depth", "0,6", "--prompt-length", 5, "--batch", "1,2")
    result = command("bench", "tiny", *cases, *QUICK, "--baseline", "--json")
    assert (result.code, result.err) == (0, "")
    report = json.loads(result.out)
    (model,) = report["models"]
    assert report["backend"] == brolly.backend
    assert [(c["kind"], c["tokens"], c["depth"], c["batch"]) for c in model["cases"]] == [
        (*case, batch)
        for batch in (1, 2)
        for case in (("decode", 4, 0), ("decode", 4, 6), ("prefill", 5, 0))
    ]
    for case in model["cases"]:
        runs = case["brolly"]["counters"][f"runs.{brolly.backend}"]
        assert runs == (4 if case["kind"] == "decode" else 1)
        for timed in (case["brolly"], case["onnxruntime_cpu"]):
            assert len(timed["seconds"]) == 2
            tokens = timed["tokens_per_second"] * statistics.median(timed["seconds"])
            assert tokens == pytest.approx(case["batch"] * case["tokens"])

    value_bytes = 4 if brolly.backend == "cpu" else 2
    weights = 2 * 64 * (128 + 64 + 3 * 128) + 64 * 256
    assert model["weight_bytes"] == weights // 2 + weights // 32 * value_bytes
    cache_bytes = (6 + 2) * 2 * 2 * 2 * 16 * value_bytes
    assert model["cases"][1]["brolly"]["bytes_per_step"] == model["weight_bytes"] + cache_bytes


@on_cpu
def test_work_on_another_backend_is_an_error(refusal, monkeypatch):
    monkeypatch.setattr(benchmark, "counter", lambda name: 0)
    assert "the work was meant for" in refusal("bench", "tiny", *QUICK)


@on_cpu
def test_llama_bench_stands_beside_each_case(command, tmp_path):
    program, gguf = tmp_path / "llama bench", tmp_path / "model.gguf"
    program.write_text(f"#!{sys.executable}\n{LLAMA_BENCH}")
    program.chmod(0o755)
    gguf.touch()
    cases = ("--depth", "0,7", "--prompt-length", 20, "--keep", tmp_path)
    result = command("bench", "tiny", *cases, *QUICK, "--llama-bench", program, "--gguf", gguf)
    assert result.code == 0, result.err
    for line, rate in zip(result.out.splitlines()[-3:], (100, 107, 120), strict=True):
        assert "x ONNX Runtime CPU" in line
        assert line.endswith(f"x llama.cpp ({rate}.0)")
    assert list(tmp_path.glob("tiny-int4-*/model.onnx"))


@on_cpu
def test_mistakes_are_named(command, refusal):
    assert "did you mean llama-3.1-8b?" in refusal("bench", "tiny", "llama3.1-8b")
    assert "context of 4096" in refusal("bench", "tiny", "--depth", 4090)
    for options in (["--depth=-1"], ["--batch=1,"], ["--gguf=a"], ["--device=gpu"]):
        assert command("bench", "tiny", *options).code == 2


@pytest.mark.own_process
def test_profile_accounts_for_every_product(command, brolly, monkeypatch):
    monkeypatch.setattr(kernel_profile, "_COPY_BYTES", 4096)
    result = command("bench", "tiny", "--profile", "--prompt-length", 5, *QUICK, "--json")
    assert (result.code, result.err) == (0, "")
    (model,) = json.loads(result.out)["models"]
    layer, head = 64 * (128 + 64 + 3 * 128), 64 * 256
    decode, prefill = (
        sum(row["launches"] * row["operations"] for row in case["kernels"])
        for case in model["cases"]
    )
    assert (decode, prefill) == (2 * 4 * (2 * layer + head), 2 * (5 * 2 * layer + head))
    for row in model["cases"][0]["kernels"]:
        if row["bytes"] and brolly.backend != "cpu":
            least = row["bytes"] / model["limits"]["bytes_per_second"]
            assert row["share_of_limit"] >= least / row["seconds"] > 0
        else:
            assert row["share_of_limit"] is None
    assert "of limit" in "\n".join(kernel_profile.table(model["cases"][0]["kernels"]))


@pytest.fixture
def lookup(tmp_path):
    """No decoder: it negates some rows of a table of 16 MiB."""
    graph = Graph()
    ids = graph.input(np.zeros(4, np.int64), ["count"], "ids")
    y = graph.node("Neg", graph.node("Gather", graph.random(4096, 1024), ids))
    onnx.save(graph.model(y), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_any_model_gets_percentiles_and_peak_memory(command, brolly, lookup):
    result = command("bench", lookup, "--shape=ids=3", "--repeats=20", "--threads=1", "--json")
    assert (result.code, result.err) == (0, "")
    (model,) = json.loads(result.out)["models"]
    assert model["inputs"][0]["shape"] == [3]
    assert model["nodes"] == {"brolly": {"Gather": 1, "Neg": 1}, "cpu": {}}
    ours, theirs = model["latency"]["brolly"], model["latency"]["onnxruntime_cpu"]
    assert f"({brolly.backend}, " in ours["provider"] and ours["runs"] == 3 + 20
    for timed in (ours, theirs):
        ordered = sorted(timed["seconds"])
        assert timed["p50_seconds"] == pytest.approx(statistics.median(ordered))
        assert ordered[17] <= timed["p90_seconds"] <= ordered[18] <= timed["p99_seconds"]
        assert timed["peak_host_bytes"] > 16 << 20
    assert theirs["peak_device_bytes"] is None
    if brolly.backend != "cpu":
        assert 16 << 20 <= ours["peak_device_bytes"] < 256 << 20


@on_cpu
def test_the_table_of_latencies(command, refusal, lookup):
    result = command("bench", lookup, "--repeats=2")
    assert result.code == 0, result.err
    for text in ("2 of 2 nodes", "p99 ms", "host peak", "x the speed of the CPU provider"):
        assert text in result.out
    assert "no input 'x'" in refusal("bench", lookup, "--shape=x=1")
    assert "NVIDIA" in refusal("bench", lookup, "--against=cuda")
    lookup.write_text("<html>")
    assert "not a whole ONNX file" in refusal("bench", lookup)


@pytest.mark.only_on("cuda")
@pytest.mark.only_on("fake")
def test_the_cuda_provider_is_the_baseline_where_it_is_installed(command, lookup, monkeypatch):
    """Here it only seems so, which the process that should time it finds out."""
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    result = command("bench", lookup, "--repeats=1")
    assert result.code == 0 and "CUDA provider gives no baseline" in result.out


@pytest.mark.only_on("cuda", "hip")
@pytest.mark.parametrize("resident", [False, True])
def test_resident_tensors_do_not_cross_the_bus(brolly, device, tmp_path, resident):
    graph = Graph()
    model = graph.model(graph.node("Neg", graph.input(x := graph.random(4096), name="x")))
    run = latency.runner(
        device, device.open(model.SerializeToString()), {"x": x}, resident=resident
    )
    run()
    with brolly.computing() as rise:
        run()
    crossed = [rise[f"bytes_to_{side}"] >= x.nbytes for side in ("device", "host")]
    assert crossed == [not resident] * 2


@pytest.mark.own_process
@on_cpu
def test_any_model_can_be_profiled(command, lookup):
    result = command("bench", lookup, "--profile")
    assert result.code == 0 and "one run" in result.out and "of time" in result.out
