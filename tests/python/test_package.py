import json
import os
import re
import shlex

import pytest

import onnxruntime_ep_brolly as package
from onnxruntime_ep_brolly.commands.arguments import parse
from onnxruntime_ep_brolly.writer import SHAPES, Format, write_random
from support.graph import Graph
from support.provider import ORT_RELEASE
from support.shell import ROOT

on_cpu = pytest.mark.only_on("cpu")


def output_of(process):
    out, err = process.communicate(timeout=100)
    assert (process.returncode, err) == (0, "")
    return out


def test_the_readme_snippet_runs_a_model_on_brolly(spawn, tmp_path, brolly):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    snippet = next(block for block in blocks if "brolly.session" in block)
    write_random(tmp_path, SHAPES["tiny"], Format())
    use = f"""
import numpy as np, onnxruntime_ep_brolly
feeds = {{i.name: np.zeros((1, 2, 0, 16), np.float16) for i in session.get_inputs()}}
feeds["input_ids"] = feeds["attention_mask"] = np.ones((1, 3), np.int64)
print(session.run(None, feeds)[0].shape, onnxruntime_ep_brolly.counter("runs.{brolly.backend}"))
"""
    variables = {"BROLLY_PROFILE": brolly.backend}
    process = spawn("-c", snippet + use, cwd=tmp_path, variables=variables)
    assert output_of(process) == "(1, 1, 256) 1\n"


@pytest.mark.only_on("cuda", "hip")
def test_the_snippets_for_users_of_cuda_run(spawn, tmp_path, brolly):
    snippets = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/manual/migrating.md").read_text(), re.S
    )
    graph = Graph()
    model = graph.model(graph.node("Neg", graph.input(graph.random(1, 8), name="x")))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    use = "print(session.run(None, {'x': tensor})[0].sum(), brolly.counter(f'runs.{backend}'))"
    assert len(snippets) == 2
    for snippet in snippets[: 1 + (ORT_RELEASE >= 25)]:
        process = spawn("-c", f"backend = {brolly.backend!r}\n{snippet}{use}", cwd=tmp_path)
        assert process.communicate(timeout=100)[0] == "-8.0 1\n"


def test_devices_lists_the_backend(command, brolly):
    report = json.loads(command("devices", "--json").out)
    assert report == package.describe_devices()
    device = next(d for d in report["devices"] if d["backend"] == brolly.backend)
    text = command("devices").out
    assert re.search(rf"^{brolly.backend}:0 +{re.escape(device['name'])}", text, re.MULTILINE)
    for backend in report["backends"]:
        assert backend["available"] or backend["reason"] in text


@on_cpu
def test_the_library_and_the_distribution_have_one_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        parse(["--version"])
    version = capsys.readouterr().out.split()[1]
    assert f'\nversion = "{version}"\n' in (ROOT / "pyproject.toml").read_text()


@on_cpu
def test_an_unknown_counter_is_an_error():
    with pytest.raises(package.BrollyError, match="tpu"):
        package.counter("runs.tpu")


@on_cpu
def test_the_package_and_devices_need_nothing_installed(spawn):
    assert "cpu:0" in output_of(spawn("-S", "-m", "onnxruntime_ep_brolly", "devices"))
    process = spawn(
        "-S",
        "-m",
        "onnxruntime_ep_brolly",
        "selftest",
        variables={"PYTHONPATH": str(ROOT / "python")},
    )
    assert "pip install 'onnxruntime-ep-brolly[cli]'" in process.communicate(timeout=100)[1]


@on_cpu
@pytest.mark.parametrize(
    "name", ["exec", "chat", "serve", "cache", "run", "devices", "bench", "selftest"]
)
def test_help_and_docs_have_examples_that_parse(command, name):
    result = command(name, "--help")
    pages = ("command", "exec", "serving")
    manual = "".join((ROOT / f"docs/manual/{page}.md").read_text() for page in pages)
    assert result.code == 0
    for text in (result.out, manual):
        examples = re.findall(rf"^ *brolly ({name}[^<>#&\n]*)", text, re.MULTILINE)
        assert examples
        for example in examples:
            assert parse(shlex.split(example)).command == name
    assert not [option for option in re.findall(r"--[a-z-]+\b", result.out) if option not in manual]
    if name == "bench":
        assert all(shape in re.sub(r"-\n +", "-", result.out) for shape in SHAPES)


@on_cpu
@pytest.mark.parametrize(("profile", "cause"), [("CUDA", "not available"), ("bogus", "bogus")])
def test_a_profile_that_cannot_run_is_refused(spawn, tmp_path, profile, cause):
    variables = {"BROLLY_PROFILE": profile, "BROLLY_CUDA_LIBRARY": str(tmp_path / "absent.so")}
    process = spawn("-m", "onnxruntime_ep_brolly", "bench", "tiny", variables=variables)
    assert cause in process.communicate(timeout=100)[1]
    assert process.returncode == 1


@on_cpu
def test_no_command_shows_the_help(capsys):
    with pytest.raises(SystemExit):
        parse([])
    assert "example: brolly chat" in capsys.readouterr().err


@on_cpu
def test_an_old_onnx_runtime_is_named(refusal, monkeypatch):
    monkeypatch.setattr("onnxruntime.__version__", "1.22.1")
    assert "1.24 or newer, and 1.22.1 is installed" in refusal("selftest")


@on_cpu
def test_closed_streams_count_as_empty(spawn):
    process = spawn(
        "-m", "onnxruntime_ep_brolly", "devices", preexec_fn=lambda: os.closerange(0, 2)
    )
    assert output_of(process) == ""


@on_cpu
def test_ctrl_c_waits_for_an_import_to_end(spawn, tmp_path):
    # As numpy and ONNX Runtime do, this module turns the interruption into another error.
    (tmp_path / "fragile.py").write_text("""
import signal
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    raise ImportError from None
""")
    program = """
import signal, sys, time
from onnxruntime_ep_brolly.commands import devices, main
def run(arguments):
    import fragile
    for _ in range(1000):
        time.sleep(0.01)
devices.run = run
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main(["devices"]))
"""
    process = spawn("-c", program, cwd=tmp_path)
    assert (process.communicate(timeout=100), process.returncode) == (("", ""), 130)
