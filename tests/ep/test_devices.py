"""Which devices are found, and which of them a session gets."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

from support.compare import assert_close
from support.graph import Graph
from support.provider import EP_NAME, ORT_RELEASE
from support.shell import ROOT

REPORT = """
import ctypes, os, sys
if "PRELOADED" in os.environ:
    ctypes.CDLL(os.environ["PRELOADED"])
text, size = ctypes.create_string_buffer(1 << 16), ctypes.c_size_t(1 << 16)
ctypes.CDLL(sys.argv[1]).brolly_describe_devices(text, size, ctypes.byref(size))
print(text.value.decode())
"""
takes_names = pytest.mark.skipif(ORT_RELEASE < 25, reason="ONNX Runtime takes no plugin by name")


def open_by_name(brolly, **options):
    graph = Graph()
    model = graph.model(graph.node("Neg", graph.random_input(8)))
    session = ort.InferenceSession(
        model.SerializeToString(),
        providers=[(EP_NAME, {"strict": 1, **options})],
        enable_fallback=False,
    )
    assert_close(brolly.run(session, graph.feeds)[0], np.negative(graph.feeds["input0"]))
    return session


@takes_names
def test_by_name_with_a_device_id(brolly):
    open_by_name(brolly, device_id=0)


@takes_names
@pytest.mark.only_on("fake")
@pytest.mark.own_process(FAKE_GPU_COUNT="3")
def test_by_name_on_each_of_several_gpus(brolly):
    for device_id in (2, 0, 1):
        [memory] = open_by_name(brolly, device_id=device_id).get_input_memory_infos()
        assert memory.device_id == device_id


@pytest.mark.only_on("hip")
@pytest.mark.only_on("fake")
@pytest.mark.own_process(FAKE_GPU_ARCH="gfx1151,gfx942,gfx1151,gfx942")
def test_cards_come_before_integrated_gpus(brolly):
    facts = [device.ep_metadata for device in brolly.devices]
    assert [(fact["architecture"], fact["device_id"]) for fact in facts] == [
        ("gfx942", "1"),
        ("gfx942", "3"),
        ("gfx1151", "0"),
        ("gfx1151", "2"),
    ]
    graph = Graph()
    graph.check(brolly, graph.node("Neg", graph.random_input(8)))


def describe(library, **variables):
    """What a new process finds. A variable of None is unset."""
    environment = {name: str(value) for name, value in (os.environ | variables).items() if value}
    report = subprocess.check_output([sys.executable, "-c", REPORT, library], env=environment)
    return json.loads(report)


def hip_of(report):
    return next(backend for backend in report["backends"] if backend["name"] == "hip")


@pytest.fixture
def library(pytestconfig):
    return Path(pytestconfig.getoption("--library")).resolve()


@pytest.mark.slow
@pytest.mark.only_on("hip")
@pytest.mark.only_on("fake")
@pytest.mark.parametrize(("version", "usable"), [(60342134, False), (60443482, True)])
def test_a_chip_with_generic_code_needs_hip_6_4(library, version, usable):
    report = describe(library, FAKE_GPU_ARCH="gfx1152", FAKE_GPU_VERSION=version)
    assert "gfx11-generic" in report["built_for"]
    device = report["devices"][-1]
    assert (device["usable"], "HIP 6.4" in device["reason"]) == (usable, not usable)


@pytest.mark.only_on("hip")
@pytest.mark.only_on("fake")
class TestFindingHip:
    """In the order of preference."""

    PLACES = (
        "rocm/lib/libamdhip64.so.6",
        "hip/lib/libamdhip64.so",
        "conda/lib/libamdhip64.so.7",
        "site/_rocm_sdk_core/lib/libamdhip64.so.7",
        "venv/lib/python3.12/site-packages/_rocm_sdk_core/lib/libamdhip64.so.7",
        "site/torch/lib/libamdhip64.so",
        "system/libamdhip64.so.7",
    )

    @pytest.fixture
    def find(self, library, tmp_path):
        for place in self.PLACES:
            (tmp_path / place).parent.mkdir(parents=True)
            shutil.copy(os.environ["BROLLY_HIP_LIBRARY"], tmp_path / place)
        (tmp_path / "site" / "package").mkdir()
        installed = shutil.copy(library, tmp_path / "site" / "package")
        folders = {"ROCM_PATH": "rocm", "HIP_PATH": "hip", "CONDA_PREFIX": "conda"}
        folders |= {"VIRTUAL_ENV": "venv", "LD_LIBRARY_PATH": "system"}
        variables = {name: tmp_path / folder for name, folder in folders.items()}
        return lambda **more: hip_of(
            describe(installed, BROLLY_HIP_LIBRARY=None, **variables, **more)
        )

    def test_each_place_in_turn(self, find, tmp_path):
        for place in self.PLACES:
            found = find()
            assert (found["library"], found["available"]) == (str(tmp_path / place), True)
            (tmp_path / place).unlink()

    def test_a_loaded_copy_comes_first(self, find):
        real = ROOT / ".deps" / "vendors" / "hip" / "lib" / "libamdhip64.so.6"
        assert find(PRELOADED=real)["library"] == str(real.resolve())

    def test_what_is_old_or_broken_is_passed_over(self, find, library, tmp_path):
        broken, old, foreign, good = (tmp_path / place for place in self.PLACES[:4])
        broken.write_bytes(b"\x7fELF")
        old.symlink_to(old.rename(old.with_name("libamdhip64.so.5.7")))
        shutil.copy(library, foreign)
        assert find()["library"] == str(good)

    def test_an_old_copy_is_loaded_only_once(self, library, capfd):
        """Debian's, here. Ubuntu's aborts the process if it is unloaded and loaded again."""
        unset = dict.fromkeys(("BROLLY_HIP_LIBRARY", "ROCM_PATH", "HIP_PATH", "CONDA_PREFIX"))
        assert "too old" in hip_of(describe(library, LD_DEBUG="files", **unset))["reason"]
        assert len(re.findall(r"calling init: \S*libamdhip64", capfd.readouterr().err)) == 1
