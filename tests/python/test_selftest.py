import json

import pytest

from onnxruntime_ep_brolly.selftest import all_checks, primitives


def test_every_check_passes(command, brolly):
    result = command("selftest", "--json")
    report = json.loads(result.out)
    assert {name: report["checks"][name]["remark"] for name in report["failed"]} == {}
    assert (result.code, result.err) == (0, "")
    assert list(report["checks"]) == list(all_checks())
    assert f"({brolly.backend}, " in report["device"]


@pytest.mark.only_on("cpu")
def test_a_wrong_result_fails_its_check(command, monkeypatch):
    run = primitives._run

    def run_with_a_fault(device, build, dtype):
        outputs = run(device, build, dtype)
        if device.backend == "cpu":
            outputs[0].flat[1] += 1
        return outputs

    monkeypatch.setattr(primitives, "_run", run_with_a_fault)
    result = command("selftest", "--only", "norm", "--only", "runtime.order")
    assert result.code == 1
    assert "FAILED" in result.out and "element [0, 0, 1]" in result.out
    assert result.out.endswith("1 of 2 checks passed\n")


@pytest.mark.only_on("cpu")
def test_checks_are_chosen_by_any_part_of_their_names(command, refusal):
    listed = command("selftest", "--only", "int8", "--list").out.split()
    assert listed == [f"product.int8.{regime}" for regime in ("decode", "batch", "prefill")]
    assert "the groups are runtime, " in refusal("selftest", "--only", "int")
