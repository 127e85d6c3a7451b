"""Fetches from conda-forge what neither apt nor PyPI has, into .deps/."""

import argparse
import asyncio
import os
import shutil
import tempfile
from pathlib import Path

import rattler
from rattler.package_streaming import download_and_extract

DEPS = Path(__file__).resolve().parent.parent / ".deps"
CHANNELS = ["conda-forge"]
ONNXRUNTIME = "onnxruntime-cpp 1.26.*"
HEADERS = ["onnxruntime_c_api.h", "onnxruntime_ep_c_api.h"]
LLVM = ["clang 22.*", "clangxx 22.*", "lld 22.*", "llvm-tools 22.*", "compiler-rt 22.*"]
LLVM_CHECKERS = ["clang-format 22.*", "clang-tools 22.*"]
TORCH = ["python 3.12.*", "pytorch-cpu 2.*", "torchvision", "transformers 5.*", "onnxscript"]
# The system root decides the oldest glibc on which a wheel runs.
WHEEL_TOOLS = [
    "clang-22",
    "cmake >=3.22",
    "lld 22.*",
    "llvm-tools-22",
    "ninja",
    "sysroot_linux-64 2.28.*",
    "zstd-static",
]


async def fetch_files(package: str, patterns: list[str], target: Path) -> None:
    """Takes the package alone: solving for it would bring the whole CUDA toolkit."""
    found = await rattler.Gateway().query(
        CHANNELS, ["linux-64", "noarch"], [package], recursive=False
    )
    records = [record for channel in found for record in channel]
    if not records:
        raise SystemExit(f"conda-forge has no {package}.")
    record = min(records, key=lambda candidate: candidate.size or 0)
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DEPS) as folder:
        await download_and_extract(rattler.Client(), record.url, Path(folder), record.sha256)
        for pattern in patterns:
            path = next(Path(folder).rglob(pattern))
            if path.is_dir():
                shutil.copytree(path, target / path.name, dirs_exist_ok=True)
            else:
                shutil.copy(path, target)


async def install(packages: list[str], target: Path) -> None:
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(CHANNELS, packages, virtual_packages=virtual_packages)
    await rattler.install(records, target, show_progress=False)


async def fetch_onnxruntime_headers() -> None:
    await fetch_files(ONNXRUNTIME, HEADERS, DEPS / "onnxruntime" / "include")


async def fetch_vendors() -> None:
    """What tests/vendor checks against. Only triton carries the headers of a current HIP."""
    folder = DEPS / "vendors"
    await asyncio.gather(
        install(["hip-runtime-amd 6.3.*"], folder / "hip"),
        fetch_files("triton 3.6.*", ["backends/amd/include/hip"], folder / "include"),
        fetch_files("cuda-cudart-dev_linux-64 12.9.*", ["cuda.h"], folder / "include"),
    )
    await fetch_files("cuda-driver-dev_linux-64 12.9.*", ["libcuda.so"], folder)


async def fetch_llvm() -> None:
    await install(LLVM + LLVM_CHECKERS, DEPS / "llvm")


async def fetch_toolchain() -> None:
    """All that a wheel is built with, so that the machine needs no compiler of its own."""
    await install(WHEEL_TOOLS, DEPS / "toolchain")
    await fetch_files("cuda-nvcc-tools 12.9.*", ["ptxas"], DEPS / "toolchain" / "bin")


async def fetch_vulkan() -> None:
    """Vulkan on the CPU, for the WebGPU plugin. Debian 12's is too old for it."""
    await install(["mesa-lavapipe 26.*"], DEPS / "vulkan")


async def fetch_torch() -> None:
    """A Python that exports real models, for the slow tests. PyPI's PyTorch would bring CUDA."""
    await install(TORCH, DEPS / "torch")


async def fetch_windows_python() -> None:
    """For the slow tests of the Windows wheel. Python 3.12 calls what Wine 8 lacks."""
    windows = rattler.Platform("win-64")
    records = await rattler.solve(CHANNELS, ["python 3.11.*"], platforms=[windows, "noarch"])
    await rattler.install(records, DEPS / "windows-python", platform=windows, show_progress=False)


def main() -> None:
    fetchers = {
        "onnxruntime": fetch_onnxruntime_headers,
        "llvm": fetch_llvm,
        "torch": fetch_torch,
        "toolchain": fetch_toolchain,
        "vendors": fetch_vendors,
        "vulkan": fetch_vulkan,
        "windows-python": fetch_windows_python,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=fetchers)
    asyncio.run(fetchers[parser.parse_args().what]())
    # rattler's threads may still call into Python while it shuts down, which aborts the process.
    os._exit(0)


if __name__ == "__main__":
    main()
