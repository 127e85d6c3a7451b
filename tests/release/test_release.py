"""`make test-release`: the wheel in dist/, and a build from source, in new environments."""

import json
import os
import re
import sys
from subprocess import PIPE, Popen

import onnx
import pytest
from openai import OpenAI

from support import checkpoint
from support.graph import Graph
from support.shell import ROOT, output_of, run

MOST_BYTES = 25_000_000
OLDEST_ORT = "onnxruntime==1.24.*"
SUITES = ["ep", "models", "operators", "python"]
# These need the test tools, or the library's build folder.
NOT_FOR_A_WHEEL = [f"python/test_{name}.py" for name in ("examples", "exec_libraries", "install")]
# These import onnxruntime-genai, which needs a newer ONNX Runtime.
NOT_FOR_A_WHEEL += [
    "models/test_families.py",
    "models/test_hybrid_families.py",
    "models/test_paged_engine.py",
    "python/test_converted_families.py",
]


@pytest.fixture
def wheel():
    [path] = ROOT.glob("dist/*linux*.whl")
    return path


def install(home, *requirements, **variables):
    output_of(sys.executable, "-m", "venv", home)
    output_of(home / "bin" / "pip", "install", *requirements, PYTHONPATH="", **variables)
    return home / "bin"


def check_chat(programs):
    chat = ["chat", checkpoint.REPOSITORY, "--prompt=What is the capital of France?", "--seed=0"]
    assert "Paris" in output_of(programs / "brolly", *chat, cwd=programs, PYTHONPATH="")


def check_exec(programs):
    graph = Graph()
    onnx.save(graph.model(graph.node("Neg", graph.random_input(3))), programs / "m.onnx")
    program = "import onnxruntime as ort; ort.InferenceSession('m.onnx')"
    command = [
        programs / "brolly",
        "exec",
        "--device=cpu",
        "--",
        programs / "python",
        "-c",
        program,
    ]
    result = run(*command, cwd=programs, PYTHONPATH="")
    assert result.returncode == 0 and "with 0 of 1 nodes left" in result.stderr, result.stderr


def check_serve(programs):
    command = [programs / "brolly", "serve", checkpoint.REPOSITORY, "--port=0", "--name=m"]
    environment = os.environ | {"PYTHONPATH": ""}
    with Popen(command, cwd=programs, env=environment, stderr=PIPE, text=True) as server:
        try:
            [address] = next(
                filter(None, (re.findall(r"http://[\d.:]+", x) for x in server.stderr))
            )
            question = [{"role": "user", "content": "What is the capital of France?"}]
            with OpenAI(base_url=f"{address}/v1", api_key="none") as client:
                answer = client.chat.completions.create(model="m", messages=question, max_tokens=20)
            assert "Paris" in answer.choices[0].message.content
        finally:
            server.terminate()


def test_the_wheel_is_small_and_portable(wheel):
    assert wheel.name.endswith("-py3-none-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size <= MOST_BYTES
    report = " ".join(output_of(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert int(re.search(r'platform tag: "manylinux_2_(\d+)_x86_64"', report)[1]) <= 28


def test_the_wheel_holds_every_chip_and_runs_its_commands(wheel, tmp_path):
    programs = install(tmp_path, f"{wheel}[serve]")
    lists = re.findall(r"set\(\w+_chips (.*?)\)", (ROOT / "cmake/kernels.cmake").read_text(), re.S)
    found = json.loads(output_of(programs / "brolly", "devices", "--json", PYTHONPATH=""))
    assert sorted(found["built_for"]) == sorted(" ".join(lists).split())
    check_chat(programs)
    check_exec(programs)
    check_serve(programs)


def test_a_git_url_builds_and_chats(tmp_path):
    requirement = f"onnxruntime-ep-brolly[cli] @ git+file://localhost{ROOT}"
    programs = install(tmp_path, requirement, BROLLY_CHIPS="gfx1030")
    assert "built for gfx1030\n" in output_of(programs / "brolly", "devices", PYTHONPATH="")
    check_chat(programs)


def test_the_suites_pass_on_the_oldest_onnx_runtime(wheel, tmp_path):
    programs = install(tmp_path, f"{wheel}[serve]", OLDEST_ORT, "pytest", "openai")
    [library] = tmp_path.glob("lib/*/site-packages/onnxruntime_ep_brolly/libbrolly.so")
    paths = [*SUITES, *(f"--ignore={path}" for path in NOT_FOR_A_WHEEL)]
    options = ["-q", "-m", "not slow", f"--library={library}"]
    print(output_of(programs / "pytest", *options, *paths, cwd=ROOT / "tests"))
