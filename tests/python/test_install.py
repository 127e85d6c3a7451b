"""Installing the library under test, with pip and with CMake. tests/release builds from source."""

import site
import sys
import zipfile
from pathlib import Path

import pytest

from support.shell import ROOT, output_of, run

pytestmark = pytest.mark.only_on("cpu")

BUILD_WHEEL = (sys.executable, "-m", "hatchling", "build", "--target=wheel", "--directory")
USER_PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(user C)
find_package(brolly 0.1 REQUIRED)
add_executable(count_lines stream_file.c)
target_link_libraries(count_lines PRIVATE brolly::brolly)
"""


@pytest.fixture
def built(pytestconfig):
    return Path(pytestconfig.getoption("--library")).resolve()


def test_a_wheel_chats_outside_the_checkout(built, make_checkpoint, tmp_path):
    output_of(*BUILD_WHEEL, tmp_path, cwd=ROOT, BROLLY_WHEEL_LIBRARY=built)
    [wheel] = tmp_path.glob("onnxruntime_ep_brolly-*-py3-none-manylinux_2_*_x86_64.whl")
    with zipfile.ZipFile(wheel) as archive:
        files = {Path(name).name: archive.read(name) for name in archive.namelist()}
    assert files["libbrolly.so"] == built.read_bytes()
    assert b"MIT" in files["LICENSE"] and b"Zstandard" in files["NOTICE"]
    needs = [line for line in files["METADATA"].splitlines() if line.startswith(b"Requires-Dist")]
    assert needs and all(b"extra ==" in line for line in needs), "it must fit any ONNX Runtime"

    home = tmp_path / "venv"
    output_of(sys.executable, "-m", "venv", "--without-pip", home)
    python = home / "bin" / "python"
    output_of(sys.executable, "-m", "pip", "--python", python, "install", wheel, PYTHONPATH="")
    # The dependencies are borrowed. That leaves out their .pth files, and so the checkout.
    [packages] = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    where = "import onnxruntime_ep_brolly as b; print(b.get_library_path())"
    assert output_of(python, "-c", where, cwd=tmp_path, PYTHONPATH="").startswith(str(packages))
    chat = ["chat", make_checkpoint().folder, "--prompt=w1", "--max-tokens=3", "--temperature=0"]
    assert len(output_of(home / "bin" / "brolly", *chat, cwd=tmp_path, PYTHONPATH="").split()) == 3


def test_another_file_makes_no_wheel(tmp_path):
    result = run(*BUILD_WHEEL, tmp_path, cwd=ROOT, BROLLY_WHEEL_LIBRARY=ROOT / "README.md")
    assert result.returncode and "is not a libbrolly.so" in result.stderr


def test_a_c_program_builds_against_a_moved_installation(built, tmp_path):
    output_of("cmake", "--install", built.parent, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "second")
    source = tmp_path / "stream_file.c"
    source.write_bytes((ROOT / "examples" / source.name).read_bytes())
    (tmp_path / "CMakeLists.txt").write_text(USER_PROJECT)
    output_of("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path / "build")

    [folder] = prefix.glob("lib*/**/pkgconfig")
    flags = output_of("pkg-config", "--cflags", "--libs", "brolly", PKG_CONFIG_PATH=folder).split()
    output_of("cc", "-std=c11", "-pedantic-errors", source, *flags, "-o", tmp_path / "by_hand")
    lines = source.read_text().count("\n")
    for program in (tmp_path / "build" / "count_lines", tmp_path / "by_hand"):
        out = output_of(program, source, LD_LIBRARY_PATH=folder.parent)
        assert out.startswith(f"{lines} lines")


def test_a_missing_tool_is_named_with_its_package(tmp_path):
    without_lld = tmp_path / "clang"
    without_lld.write_text("#!/bin/sh\necho ld.lld\n")
    without_lld.chmod(0o755)
    (tmp_path / "onnxruntime_c_api.h").write_text("#define ORT_API_VERSION 24\n")
    for setting, message in {
        "BROLLY_CLANG=/none": "(clang-22)",
        f"BROLLY_CLANG={without_lld}": "(lld-22)",
        "BROLLY_PTXAS=/none": "nvidia-cuda-nvcc",
        "BROLLY_ZSTD=/none": "(zstd)",
        "BROLLY_ZSTD_LIBRARY=/none": "(libzstd-dev)",
        "BROLLY_ORT_INCLUDE=/none": "headers of ONNX Runtime",
        f"BROLLY_ORT_INCLUDE={tmp_path}": "needs 1.26 or newer",
    }.items():
        options = ["-UBROLLY_*", "-DBROLLY_BUILD_TESTS=OFF", f"-D{setting}"]
        result = run("cmake", "-S", ROOT, "-B", tmp_path / "build", *options)
        error = " ".join(result.stderr.split())
        assert result.returncode and message in error and "Run tools/bootstrap" in error
