"""The commands and snippets of the README and the users' manual do what they are shown to do."""

import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from onnxruntime_ep_brolly.commands.arguments import parse
from onnxruntime_ep_brolly.writer import SHAPES, Format, write_random
from support import checkpoint
from support.graph import Graph
from support.shell import ROOT

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/manual/*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/guide/*.md"))]
# These need a GPU, another project's program or a server, and have tests of their own.
ONLY_PARSED = r"--llama-bench|--speed|--device (hip|cuda)|--cuda|^brolly serve"
# What a page's snippets take for granted, and what shows that they ran on brolly.
PRELUDE = """
import types, numpy as np
feeds = {"x": np.ones((1, 8), np.float32)}
x, y = feeds["x"], np.zeros((1, 8), np.float32)
torch = types.SimpleNamespace(from_dlpack=np.from_dlpack)
value = __import__("onnxruntime").OrtValue.ortvalue_from_numpy(x)
"""
ENDINGS = {
    "README": "session.run(None, feeds)",
    "exec": "import onnxruntime as ort; ort.InferenceSession('model.onnx').run(None, feeds)",
    "genai": "g = og.Generator(model, og.GeneratorParams(model)); g.append_tokens([1, 2])",
    "plugin": "assert (y == -1).all() and (tensor == 1).all()",
    "python": "",
}

pytestmark = pytest.mark.only_on("cpu")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [re.sub(r" +#.*| &$", "", line) for line in lines]


def brolly_commands(page):
    return [line for line in commands(page) if re.match(r"(\w+=\S+ )*brolly ", line)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
            assert anchor in anchors, f"{name}#{anchor}"


def test_commands_parse_and_name_what_exists():
    for page in MANUAL:
        for line in brolly_commands(page):
            parse(shlex.split(re.search(r"brolly ([^<>]*)", line)[1]))
        text = "\n".join(commands(page))
        for script in re.findall(r"bench/\w+\.py", text):
            assert (ROOT / script).exists()
        for target in re.findall(r"^make ([\w-]+)", text, re.M):
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()


def test_every_variable_and_counter_is_in_the_table():
    table = (ROOT / "docs/manual/options.md").read_text()
    sources = "".join(
        p.read_text() for glob in ("src/**/*.c", "python/**/*.py") for p in ROOT.glob(glob)
    )
    # exec hands its settings to its children in BROLLY_EXEC, which is not for users.
    variables = set(re.findall(r'"(BROLLY_[A-Z_]+)"', sources)) - {"BROLLY_EXEC"}
    counters = re.findall(r'\[BROLLY_COUNTER_\w+\] = "([\w.]+)"', sources)
    assert counters and [name for name in (*variables, *counters) if f"`{name}`" not in table] == []


@pytest.fixture
def home(tmp_path, make_checkpoint):
    """A folder with every file that the pages name."""
    shutil.move(make_checkpoint().folder, tmp_path / "model")
    (tmp_path / "notes.txt").write_text("w1 w2")
    np.save(tmp_path / "cat.npy", np.ones((1, 3, 8, 8), np.float32))
    (tmp_path / "app.py").write_text("import onnxruntime")
    return tmp_path


def save_model(home, **shapes):
    graph = Graph()
    inputs = [
        graph.input(graph.random(*[1] * len(shape)), shape, name) for name, shape in shapes.items()
    ]
    model = graph.model(*(graph.node("Neg", name) for name in inputs))
    model.graph.node[0].output[0] = model.graph.output[0].name = "y"
    (home / "model.onnx").write_bytes(model.SerializeToString())


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(brolly_commands, MANUAL)), ids=lambda page: page.stem)
def test_commands_run(page, home):
    """Named shapes and long contexts are cut down to what the CPU does in seconds."""
    save_model(home, pixel_values=["batch_size", 3, "height", "width"], x=["sequence_length"])
    program = f'brolly() {{ {shlex.quote(sys.executable)} -m onnxruntime_ep_brolly "$@"; }}; '
    for line in brolly_commands(page):
        if re.search(ONLY_PARSED, line):
            continue
        shrunk = re.sub("|".join(map(re.escape, SHAPES)), "tiny", line).replace(",8192", ",64")
        shrunk = shrunk.replace("MODEL", "./model")
        result = subprocess.run(
            ["bash", "-c", program + shrunk],
            cwd=home,
            input="Hello",
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert result.returncode == 0, f"{line}\n{result.stdout}{result.stderr}"


@pytest.mark.slow
@pytest.mark.parametrize("name", ENDINGS)
def test_snippets_run(spawn, home, name):
    """A page's snippets run in order, as one program."""
    [page] = [page for page in MANUAL if page.stem == name]
    save_model(home, x=[1, 8])
    write_random(home / "path/to/model", SHAPES["tiny"], Format("float32"))
    program = "\n".join([PRELUDE, *blocks(page, "python"), ENDINGS[name]])
    program = program.replace("enable()", "enable('cpu')").replace('"gpu:0"', '"cpu:0"')
    program += "\nassert __import__('onnxruntime_ep_brolly').counter('runs.cpu')"
    process = spawn("-c", program, cwd=home, variables={"BROLLY_PROFILE": "cpu"})
    _, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors


@pytest.mark.slow
def test_the_servers_snippet_gets_an_answer(spawn):
    [snippet] = blocks(ROOT / "docs/manual/serving.md", "python")
    with spawn("-m", "onnxruntime_ep_brolly", "serve", checkpoint.REPOSITORY, "--port=0") as server:
        try:
            address = next(
                filter(None, (re.search(r"http://[\d.:]+", line) for line in server.stderr))
            )
            client = spawn("-c", snippet.replace("http://127.0.0.1:8000", address[0]))
            assert "Paris" in client.communicate(timeout=600)[0]
        finally:
            server.terminate()


def test_no_page_has_snippets_that_nothing_runs():
    """test_package.py runs those for users of CUDA, on the fake GPUs."""
    pages = {page.stem for page in MANUAL if blocks(page, "python")}
    assert pages == {*ENDINGS, "serving", "migrating"}
