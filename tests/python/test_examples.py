"""The programs in examples/, run as a user runs them. CMake runs those that need no Python."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from huggingface_hub import hf_hub_download, snapshot_download

from onnxruntime_ep_brolly import library
from onnxruntime_ep_brolly.chat_format import ChatFormat
from onnxruntime_ep_brolly.writer import Format, convert
from support import checkpoint
from support.compare import assert_close
from support.graph import Graph
from support.shell import ROOT, output_of

EXAMPLES = ROOT / "examples"
MINILM = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture
def variables(brolly):
    return {"BROLLY_PROFILE": brolly.backend, "PYTHONPATH": str(Path(library.__file__).parents[1])}


def test_tensors_stay_on_the_device(brolly, variables):
    out = output_of(sys.executable, EXAMPLES / "device_inputs.py", **variables)
    assert out.startswith(f"20 runs on {brolly.backend}, 0 bytes copied\n")
    assert float(out.split()[-1]) < 1e-5


def test_plain_c(brolly, variables, tmp_path, pytestconfig):
    graph = Graph(np.float32)
    x, weight = graph.random(1, 3), graph.random(3, 5)
    model = graph.model(graph.node("Tanh", graph.node("MatMul", graph.input(x), weight)))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    [runtime] = Path(ort.__file__).parent.glob("capi/libonnxruntime.so.*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(runtime)
    plugin, program = Path(pytestconfig.getoption("--library")).resolve(), tmp_path / "run_model"
    headers = ROOT / ".deps" / "onnxruntime" / "include"
    output_of("cc", EXAMPLES / "run_model.c", "-I", headers, runtime, "-o", program)
    arguments = [plugin, tmp_path / "model.onnx", *x[0]]
    backend, *numbers = output_of(
        program, *arguments, LD_LIBRARY_PATH=tmp_path, **variables
    ).split()
    assert backend == f"{brolly.backend}:"
    assert_close(np.array([numbers], np.float32), np.tanh(x @ weight))


@pytest.mark.only_on("cpu")
def test_genai(variables, tmp_path):
    wanted = ["*.json", "model.safetensors"]
    source = Path(snapshot_download(checkpoint.REPOSITORY, allow_patterns=wanted))
    folder = convert(source, tmp_path / "model", Format("float32", 8)).parent
    for path in source.glob("tokenizer*.json"):
        shutil.copy(path, folder)
    question = "What is the capital of France?"
    out = output_of(sys.executable, EXAMPLES / "genai_answer.py", folder, question, **variables)
    assert out == "The capital of France is Paris.\n"


def on_this_machine_only(home):
    """The command prefix and the variables that keep Ray from looking beyond this machine.

    Even with its usage statistics off, Ray asks the clouds' metadata services where it runs, unless
    it finds a cluster's configuration. The namespace has only loopback, and no name server.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    setup = 'ip link set lo up && mount --bind /dev/null /etc/resolv.conf && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", setup, "-"]
    return prefix, {
        "HOME": home,
        "HF_HUB_OFFLINE": "1",
        "RAY_ADDRESS": "local",
        # Despite its name, this is what makes Ray listen on the loopback address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }


@pytest.mark.only_on("cpu")
def test_ray_data(variables, tmp_path):
    import pyarrow.parquet

    lines = [f"Café {n} opens" + " very" * (n % 7) + " early." for n in range(24)]
    (tmp_path / "lines.txt").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    tokenizer, model = (hf_hub_download(MINILM, f) for f in ("tokenizer.json", "onnx/model.onnx"))
    prefix, local = on_this_machine_only(tmp_path)
    arguments = [tmp_path / "lines.txt", tmp_path / "out", "--workers=2", "--batch=5"]
    output_of(
        *prefix, sys.executable, EXAMPLES / "ray_embeddings.py", *arguments, **variables | local
    )

    rows = pyarrow.parquet.read_table(tmp_path / "out").to_pylist()
    assert sorted(row["text"] for row in rows) == sorted(lines)
    reference = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    text = ChatFormat(Path(tokenizer).with_name("model.onnx"))
    for row in rows:
        ids = np.array([text.encode([{"role": "user", "content": row["text"]}])])
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = reference.run(["last_hidden_state"], feeds)[0][0].mean(axis=0)
        assert_close(np.array(row["embedding"], np.float32), mean / np.linalg.norm(mean))


@pytest.mark.only_on("cpu")
def test_every_example_is_run():
    runners = [
        Path(__file__),
        *ROOT.glob("examples/**/CMakeLists.txt"),
        *ROOT.glob("tests/*/CMakeLists.txt"),
    ]
    text = "".join(path.read_text() for path in runners)
    programs = [path for path in EXAMPLES.rglob("*") if path.suffix in (".c", ".py")]
    assert not [path.name for path in programs if not re.search(rf"\b{path.stem}\b", text)]
