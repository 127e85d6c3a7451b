"""Fails if an include points up the layers, or ONNX Runtime's headers are used outside src/ep."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. A folder includes only from itself and from those before it.
LAYERS = [
    "include",
    "kernels",
    "src/base",
    "src/drivers",
    "src/runtime",
    "src/graph",
    "src/prims",
    "src/plan",
    "src/onnx",
    "src/ep",
]
SUFFIXES = {".c", ".cu", ".h", ".inc"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: str) -> int | None:
    return next((i for i, layer in enumerate(LAYERS) if path.startswith(layer + "/")), None)


def faults(root: Path) -> Iterator[str]:
    files = (file for top in ("include", "kernels", "src") for file in (root / top).rglob("*"))
    for file in sorted(file for file in files if file.suffix in SUFFIXES):
        path = file.relative_to(root).as_posix()
        layer = layer_of(path)
        if layer is None:
            yield f"{path}: is in no layer"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if not (match := INCLUDE.match(line)):
                continue
            header = match[1]
            needed = LAYERS.index("src/ep") if "onnxruntime" in header else layer_of(header)
            if header.startswith(("..", "tests/")) or (needed is not None and needed > layer):
                yield f"{path}:{number}: {LAYERS[layer]} may not include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parent.parent)) or 0)
