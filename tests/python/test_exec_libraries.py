"""Real libraries, unedited and with their real models, give their usual results under `exec`."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from support.shell import ROOT, output_of

# Their models would take the fake GPUs many minutes.
pytestmark = pytest.mark.only_on("cpu", "real")

PROGRAMS = Path(__file__).with_name("libraries") / "programs.py"
# `tools/bootstrap libraries` installs these, apart from the tests' own environment.
OTHERS = (
    "ddddocr",
    "fastembed",
    "faster_whisper",
    "nudenet",
    "optimum",
    "rapidocr",
    "sentence_transformers",
)
OTHER_PYTHON = ROOT / ".deps" / "libraries" / "bin" / "python"


@pytest.mark.parametrize(
    "name", ["magika", "piper", *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS)]
)
def test_library(brolly, name):
    program = [OTHER_PYTHON if name in OTHERS else sys.executable, PROGRAMS, name]
    usual = json.loads(output_of(*program).splitlines()[-1])
    command = [sys.executable, "-m", "onnxruntime_ep_brolly", "exec", "--device", brolly.backend]
    ours = json.loads(output_of(*command, *program, PYTHONPATH=ROOT / "python").splitlines()[-1])
    assert ours["exact"] == usual["exact"]
    assert usual["exact"]
    np.testing.assert_allclose(ours["close"], usual["close"], atol=2e-3)
    assert [backend for backend, runs in ours["runs"].items() if runs] == [brolly.backend]
