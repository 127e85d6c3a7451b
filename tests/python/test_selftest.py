import json
import re
from pathlib import Path

import onnxruntime as ort
import pytest

from onnxruntime_ep_brolly import kernel_profile, plan_report
from onnxruntime_ep_brolly.selftest import all_checks, model, speed

PRIMITIVES = Path(__file__).parents[2] / "src/prims/core/primitives.inc"


@pytest.mark.own_process
def test_every_check_passes_and_they_reach_every_primitive(command, brolly, tmp_path, monkeypatch):
    monkeypatch.setenv("BROLLY_TRACE", str(tmp_path / "trace.json"))
    result = command("selftest", "--json")
    report = json.loads(result.out)
    assert {name: report["checks"][name]["remark"] for name in report["failed"]} == {}
    assert (result.code, result.err) == (0, "")
    assert list(report["checks"]) == list(all_checks())
    assert f"({brolly.backend}, " in report["device"]
    events = plan_report.read_events(tmp_path / "trace.json")
    reached = {event["name"] for event in events if event["cat"] in ("step", "host step")}
    wanted = set(re.findall(r"^PRIMITIVE\(\w+, (\w+)\)", PRIMITIVES.read_text(), re.MULTILINE))
    if any(check["passed"] is None for check in report["checks"].values()):
        assert tuple(map(int, ort.__version__.split(".")[:2])) < (1, 32)
        return
    # BitCast only renames a tensor, and the oldest ONNX Runtime that we support lacks it.
    assert sorted(wanted - reached - {"upload", "fetch"}) == ["bit_cast"]


@pytest.mark.only_on("fake")
@pytest.mark.own_process
def test_speed_relates_each_kernel_to_the_limits(command, monkeypatch):
    monkeypatch.setattr(kernel_profile, "_COPY_BYTES", 4096)
    monkeypatch.setattr(speed, "_EXTENT", 128)
    monkeypatch.setattr(speed, "_RUNS", 2)
    result = command("selftest", "--only", "norm", "--speed", "--json")
    report = json.loads(result.out)["speed"]
    rows = {row["problem"]: row for row in report["kernels"]}
    gemv, gemm, limits = rows["int4 GEMV"], rows["fp16 GEMM"], report["limits"]
    assert (gemv["bytes"], gemm["operations"]) == (4096 * 128 * 9 // 16, 2 * 128**3)
    assert "gemv" in gemv["kernel"] and "gemm" in gemm["kernel"]
    assert gemv["share_of_limit"] >= gemv["bytes"] / limits["bytes_per_second"] / gemv["seconds"]
    assert len(list(speed.table(report))) == 3 + len(rows)


@pytest.mark.only_on("cpu")
def test_speed_needs_a_gpu(refusal):
    assert "--speed measures a GPU" in refusal("selftest", "--speed")


@pytest.mark.only_on("cpu")
def test_a_wrong_result_fails_its_check(command, monkeypatch):
    run = model._run

    def run_with_a_fault(device, build, dtype):
        outputs = run(device, build, dtype)
        if device.backend == "cpu":
            outputs[0].flat[1] += 1
        return outputs

    monkeypatch.setattr(model, "_run", run_with_a_fault)
    result = command("selftest", "--only", "norm", "--only", "runtime.order")
    assert result.code == 1
    assert "FAILED" in result.out and "element [0, 0, 1]" in result.out
    assert result.out.endswith("1 of 2 checks passed\n")


@pytest.mark.only_on("cpu")
def test_checks_are_chosen_by_any_part_of_their_names(command, refusal):
    listed = command("selftest", "--only", "int8", "--list").out.split()
    assert listed == [f"product.int8.{regime}" for regime in ("decode", "batch", "prefill")]
    assert "the groups are runtime, " in refusal("selftest", "--only", "int")
