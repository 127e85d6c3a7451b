"""Hatchling's hook: builds the library, puts it into the wheel, and tags the wheel to match.

BROLLY_CHIPS names the chips to compile for: by default this machine's GPUs, or all if it has none.
BROLLY_WHEEL_LIBRARY names a library that is already built, such as a cross-compiled DLL, to be
taken as it is.
"""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
TOOLCHAIN = ROOT / ".deps" / "toolchain"
ORT_INCLUDE = ROOT / ".deps" / "onnxruntime" / "include"
BUILD = ROOT / "build-wheel"
OLDEST_GLIBC_MINOR = 28
ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
OTHERWISE = (
    "build the library with CMake (docs/manual/install.md), and name it in BROLLY_WHEEL_LIBRARY"
)


def run(command: list[str | Path], failure: str, environment: dict[str, str] | None = None) -> None:
    if subprocess.run(command, env=environment, check=False).returncode:
        raise SystemExit(f"brolly: {failure}")


def fetch(what: str, last_file: Path) -> None:
    if not last_file.exists():
        run(
            [sys.executable, ROOT / "tools" / "fetch_conda.py", what],
            f"cannot fetch the {what} from conda-forge. Check the connection, or {OTHERWISE}.",
        )


def build_library(chips: str) -> Path:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SystemExit(f"brolly: pip can compile it only on x86-64 Linux. Here, {OTHERWISE}.")
    tools = TOOLCHAIN / "bin"
    fetch("toolchain", tools / "ptxas")
    fetch("onnxruntime", ORT_INCLUDE / "onnxruntime_ep_c_api.h")
    # The flags of the user's shell are meant for another compiler and another C library.
    environment = {name: value for name, value in os.environ.items() if not name.endswith("FLAGS")}
    environment["PATH"] = os.pathsep.join([str(tools), os.environ.get("PATH", os.defpath)])
    settings = {
        "CMAKE_TOOLCHAIN_FILE": ROOT / "cmake" / "manylinux.cmake",
        "BROLLY_BUILD_TESTS": "OFF",
        "BROLLY_CHIPS": chips,
        "BROLLY_ORT_INCLUDE": ORT_INCLUDE,
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    failure = "the library did not build; the cause is above."
    run([tools / "cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", *options], failure, environment)
    run([tools / "cmake", "--build", BUILD], failure, environment)
    return BUILD / "libbrolly.so"


def choose_chips() -> str:
    if "BROLLY_CHIPS" in os.environ:
        return os.environ["BROLLY_CHIPS"]
    # A library with no GPU code can already tell which chips are present.
    ask: list[str | Path] = [sys.executable, ROOT / "tools" / "present_chips.py", build_library("")]
    return subprocess.check_output(ask, text=True).strip() or "all"


def name_and_platform(library: Path) -> tuple[str, str]:
    """Read from the file itself, so that a wheel claims no system on which it would not load."""
    content = library.read_bytes() if library.is_file() else b""
    if b"CreateEpFactories" in content:
        if content.startswith(b"MZ"):
            return "brolly.dll", "win_amd64"
        machine = ELF_MACHINES.get(int.from_bytes(content[18:20], "little"))
        if content.startswith(b"\x7fELF") and machine:
            needed = map(int, re.findall(rb"\0GLIBC_2\.(\d+)", content))
            return "libbrolly.so", f"manylinux_2_{max([OLDEST_GLIBC_MINOR, *needed])}_{machine}"
    raise SystemExit(f"brolly: {library} is not a libbrolly.so or a brolly.dll.")


class LibraryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # A checkout's package links to the library that `make` builds.
        if version == "editable":
            return
        given = os.environ.get("BROLLY_WHEEL_LIBRARY")
        library = Path(given).resolve() if given else build_library(choose_chips())
        name, platform_tag = name_and_platform(library)
        build_data["force_include"][str(library)] = f"onnxruntime_ep_brolly/{name}"
        build_data["tag"] = f"py3-none-{platform_tag}"
        build_data["pure_python"] = False
