"""`brolly run`."""

import json

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

from onnxruntime_ep_brolly import tensors
from support.decoder import LLAMA, fixture_path
from support.graph import FOREIGN, Graph


def saved(graph, folder, *outputs):
    onnx.save(graph.model(*outputs), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def model(tmp_path):
    """Gives x + y, and the position of each row's largest element."""
    graph = Graph()
    x = graph.input(graph.random(1, 4), ["rows", 4], "x")
    y = graph.input(np.zeros((1, 4), np.int32), ["rows", 4], "y")
    graph.node("Add", x, graph.node("Cast", y, to=onnx.TensorProto.FLOAT))
    graph.nodes[-1].output[0] = "file"
    return saved(graph, tmp_path, "file", graph.node("ArgMax", "file", axis=1))


@pytest.mark.parametrize("form", ["archive", "by name", "by file name", "in order"])
def test_inputs_from_files(brolly, command, model, monkeypatch, form):
    monkeypatch.chdir(model.parent)
    x, y = np.random.default_rng(0).standard_normal((3, 4)), np.arange(12).reshape(4, 3).T
    np.savez("both.npz", y=y, x=x)
    for name, array in {"a": x, "b": y, "y": y}.items():
        np.save(f"{name}.npy", array)
    sources = {
        "archive": ["both.npz"],
        "by name": ["y=b.npy", "x=a.npy"],
        "by file name": ["y.npy", "a.npy"],
        "in order": ["a.npy", "b.npy"],
    }[form]
    with brolly.computing():
        result = command("run", model, *(f"--input={s}" for s in sources), "--output", "out.npz")
    assert (result.code, result.err) == (0, "")
    assert "random" not in result.out
    with np.load("out.npz") as written:
        total, position = (written[name] for name in written.files)
    np.testing.assert_allclose(total, x + y, 1e-6)
    np.testing.assert_array_equal(position[:, 0], (x + y).argmax(1))


def test_random_inputs_follow_sizes_and_the_seed(command, model, tmp_path):
    def sums(*options):
        assert command("run", model, "--output", tmp_path / "out.npz", *options).code == 0
        return tensors.load(tmp_path / "out.npz")["file"]

    np.save(tmp_path / "x.npy", np.zeros((7, 4)))
    assert sums("--input", tmp_path / "x.npy").shape == (7, 4)
    assert sums("--dim", "rows=5").shape == (5, 4)
    assert np.array_equal(sums(), sums())
    assert not np.array_equal(sums(), sums("--seed", 1))


@pytest.mark.parametrize(
    ("precision", "least", "most"), [("exact", 0, 1e-6), ("fp16", 1e-5, 1e-3), ("bf16", 1e-3, 1e-2)]
)
def test_precision(command, tmp_path, monkeypatch, precision, least, most):
    monkeypatch.setenv("BROLLY_PRECISION", "high")
    graph = Graph()
    y = graph.node("MatMul", graph.random_input(2, 64), graph.random(64, 8))
    result = command(
        "run", saved(graph, tmp_path, y), "--precision", precision, "--check", "--json"
    )
    assert result.code == 0
    assert least <= json.loads(result.out)["check"]["errors"][y] <= most


def test_check_of_a_decoder_with_a_past(command):
    sizes = ["--dim", "sequence_length=3", "--dim", "past_sequence_length=5"]
    result = command("run", fixture_path(LLAMA), *sizes, "--check", "--json")
    report = json.loads(result.out)
    assert (result.code, report["check"]["passed"], report["nodes"]["cpu"]) == (0, True, {})
    assert report["outputs"][1]["shape"][2] == 8
    strict = command("run", fixture_path(LLAMA), *sizes, "--check", "--tolerance", "1e-9")
    assert strict.code == 1
    assert "DOES NOT MATCH" in strict.out


@pytest.mark.parametrize(("output", "value"), [(0, np.nan), (0, np.inf), (0, 99.0), (1, 9)])
def test_check_fails_on_one_wrong_element(command, model, monkeypatch, output, value):
    honest = tensors.run_session

    def spoil(session, *arguments):
        results = {name: array.copy() for name, array in honest(session, *arguments).items()}
        if len(session.get_providers()) > 1 and len(results) > output:
            list(results.values())[output].flat[0] = value
        return results

    assert command("run", model, "--check").code == 0
    monkeypatch.setattr(tensors, "run_session", spoil)
    result = command("run", model, "--check", "--json")
    assert (result.code, json.loads(result.out)["check"]["passed"]) == (1, False)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_check_names_the_first_node_that_differs(command, tmp_path, is_sorted):
    """Only Erf is inexact, so only there can two implementations differ at all."""
    graph = Graph()
    x = graph.node("Add", graph.random_input(8, 512), graph.random(8, 512))
    x = graph.node("Transpose", graph.node("Neg", x))
    inexact = graph.node("Erf", x)
    graph.nodes[-1].name = "culprit"
    y = graph.node("Max", graph.node("Abs", graph.node("Neg", inexact)), graph.node("Floor", x))
    if not is_sorted:
        graph.nodes.reverse()
    model = tmp_path / "model.onnx"
    onnx.save(graph.model(y), model, save_as_external_data=True)
    result = command("run", model, "--check", "--tolerance=0")
    assert result.code == 1
    assert f"The first node that differs is Erf node 'culprit', in '{inexact}'" in result.out
    assert json.loads(command("run", model, "--check", "--json").out)["check"]["passed"]


def test_shapes_and_literals(command, tmp_path):
    model, out = tmp_path / "model.onnx", tmp_path / "y.npy"
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[?, ?] x, int64 sr, bool flip) => (float[?, ?] y) {
            rate = Cast<to = 1>(sr)
            sum = Add(x, rate)
            y = Where(flip, x, sum)
        }"""
    onnx.save(onnx.parser.parse_model(text), model)

    def run(*options):
        result = command("run", model, "--input=sr=16000", "--output", out, *options)
        assert result.code == 0, result.err
        return np.load(out).tolist()

    assert run("--shape=x=2x3", "--input=x=-0.5", "--input=flip=False") == [[15999.5] * 3] * 2
    assert run("--input=x=[[1, 2.5]]", "--input=flip=true") == [[1, 2.5]]
    assert np.shape(run("--shape", "x=1x576")) == np.shape(run("--shape", "x=[1,576]")) == (1, 576)


def test_a_folder_of_several_graphs_lists_them(command, refusal, model):
    folder = model.parent
    (folder / "model_fp16.onnx").write_bytes(model.read_bytes())
    assert command("run", folder).code == 0
    model.rename(folder / "encoder_model.onnx")
    for name in ("run", "bench"):
        assert "--file: encoder_model.onnx, model_fp16.onnx" in refusal(name, folder)
    assert command("run", folder, "--file", "encoder_model.onnx").code == 0


def test_bfloat16(command, tmp_path):
    graph = Graph(bfloat16)
    model = saved(graph, tmp_path, graph.node("Neg", graph.random_input(3)))
    np.save(tmp_path / "x.npy", [1.5, -(2.0**100), 0])
    result = command("run", model, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy")
    assert result.code == 0
    assert np.load(tmp_path / "y.npy").tolist() == [-1.5, 2.0**100, 0]


def test_nothing_to_check(refusal, tmp_path):
    graph = Graph()
    model = saved(graph, tmp_path, graph.node(FOREIGN, graph.random_input(2, 4)))
    assert "took no node" in refusal("run", model, "--check")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--input absent.npy", "cannot read absent.npy"),
        ("--input model.onnx", "not a whole .npy"),
        ("--input short.npy", "not a whole .npy"),
        ("--input z=floats.npy", "no input 'z'; it has x, y"),
        ("--input y=floats.npy", "'y' is int32"),
        ("--input y=large.npy", "'y' is int32"),
        ("--input x=large.npy", "Invalid rank"),
        ("--input large.npy --input large.npy --input large.npy", "more arrays"),
        ("--input y=0.5", "'y' is int32"),
        ("--input y=3000000000", "'y' is int32"),
        ("--input z=1", "no input 'z'"),
        ("--shape z=1x4", "no input 'z'"),
        ("--shape x=2x5", "has shape ['rows', 4], and not [2, 5]"),
        ("--shape x=4", "has shape ['rows', 4], and not [4]"),
        ("--shape x=2x4 --input x=floats.npy", "has shape [1, 4], and not [2, 4]"),
        ("--dim columns=3", "the free ones are: rows"),
        ("--output out.npy", "2 outputs"),
        ("--output absent/out.npz", "absent"),
    ],
)
def test_refusals(refusal, model, monkeypatch, options, reason):
    monkeypatch.chdir(model.parent)
    np.save("floats.npy", np.full((1, 4), 0.5))
    np.save("large.npy", [1 << 40])
    (model.parent / "short.npy").write_bytes((model.parent / "floats.npy").read_bytes()[:-1])
    assert reason in refusal("run", model, *options.split())


@pytest.mark.parametrize(
    "options", ["--dim 3", "--shape x=1x", "--dim rows=-1", "--output a.txt", "--tolerance 1"]
)
def test_wrong_command_lines(command, model, options):
    assert command("run", model, *options.split()).code == 2
