"""check_package.py DLL FOLDER: checks the DLL and its wheel, and installs that into the folder."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def names(table, library):
    text = subprocess.check_output(["llvm-readobj-22", f"--coff-{table}", library], text=True)
    return sorted(re.findall(r"Name: (\S+)", text))


def pip(*arguments, **variables):
    command = [sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", "--no-index"]
    subprocess.run(command, env={**os.environ, **variables}, check=True)


library, site = map(Path, sys.argv[1:])
assert names("exports", library) == (ROOT / "cmake" / "exports.txt").read_text().split()
assert names("imports", library) == ["ADVAPI32.dll", "KERNEL32.dll", "msvcrt.dll"]

shutil.rmtree(site, ignore_errors=True)
with tempfile.TemporaryDirectory() as folder:
    pip("wheel", "--no-build-isolation", "-w", folder, ROOT, BROLLY_WHEEL_LIBRARY=str(library))
    [wheel] = Path(folder).glob("*-py3-none-win_amd64.whl")
    pip("install", "--no-compile", "--platform", "win_amd64", "--target", site, wheel)
package = site / "onnxruntime_ep_brolly"
assert (package / "brolly.dll").read_bytes() == library.read_bytes()
assert not (package / "libbrolly.so").exists()
