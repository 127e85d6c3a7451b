"""Fetches from conda-forge what neither apt nor PyPI has, into .deps/."""

import argparse
import asyncio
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


async def fetch_onnxruntime_headers() -> None:
    """Takes the package alone: solving for it would bring the whole CUDA toolkit."""
    found = await rattler.Gateway().query(CHANNELS, ["linux-64"], [ONNXRUNTIME], recursive=False)
    records = [record for channel in found for record in channel]
    if not records:
        raise SystemExit(f"conda-forge has no {ONNXRUNTIME}. Set -DBROLLY_ORT_INCLUDE=FOLDER.")
    record = min(records, key=lambda candidate: candidate.size or 0)
    target = DEPS / "onnxruntime" / "include"
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DEPS) as folder:
        await download_and_extract(rattler.Client(), record.url, Path(folder), record.sha256)
        for header in HEADERS:
            shutil.copy(next(Path(folder).rglob(header)), target)


async def fetch_llvm() -> None:
    records = await rattler.solve(
        CHANNELS, LLVM + LLVM_CHECKERS, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, DEPS / "llvm")


def main() -> None:
    fetchers = {"onnxruntime": fetch_onnxruntime_headers, "llvm": fetch_llvm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=fetchers)
    asyncio.run(fetchers[parser.parse_args().what]())


if __name__ == "__main__":
    main()
