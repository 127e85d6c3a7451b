"""Checks the AMD assembly that a build leaves in build/kernels, and prints each kernel's resources.

No kernel may use scratch memory, where spilled registers go, or hidden arguments. Each kernel of
the amd family must hold the instructions that it was written for.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

WIDE_LOAD = r"global_load_(dwordx4|b128)"
DOT = r"v_(dual_)?dot2\w*_f32_f16"
MATRIX = r"v_(mfma|wmma)_f32_16x16"
# One such load would wait for shared and global memory together.
FLAT_LOAD = r"flat_load"


@dataclass
class Kernel:
    name: str
    code: str
    info: str

    def count(self, instruction: str) -> int:
        # RDNA writes two instructions that issue together on one line, around "::".
        return len(re.findall(rf"(^|::)\s+{instruction}", self.code, re.MULTILINE))

    def figure(self, label: str) -> int:
        found = re.search(rf"^; {label}: (\d+)", self.info, re.MULTILINE)
        if not found:
            raise ValueError(f"the assembly of {self.name} does not state its {label}")
        return int(found[1])

    @property
    def registers(self) -> int:
        return self.figure("TotalNumVgprs" if "TotalNumVgprs" in self.info else "NumVgprs")


def read_kernels(assembly: str) -> Iterator[Kernel]:
    for name in re.findall(r"\.amdhsa_kernel (\w+)", assembly):
        start = assembly.index(f"\n{name}:")
        middle = assembly.index("; Kernel info:", start)
        end = assembly.index("; COMPUTE_PGM_RSRC2", middle)
        yield Kernel(name, assembly[start:middle], assembly[middle:end])


def intended_instructions(chip: str, name: str) -> list[str]:
    if not name.startswith("amd_"):
        return []
    is_tiled = any(word in name for word in ("tiled", "conv", "matmul", "dot_attention"))
    uses_matrices = is_tiled and not chip.startswith("gfx10")
    return [WIDE_LOAD, MATRIX if uses_matrices else DOT]


def find_faults(chip: str, kernel: Kernel) -> Iterator[str]:
    if scratch := kernel.figure("ScratchSize"):
        yield f"uses {scratch} bytes of scratch memory"
    for instruction in intended_instructions(chip, kernel.name):
        if not kernel.count(instruction):
            yield f"lacks {instruction}"
    if kernel.name.startswith("amd_") and kernel.count(FLAT_LOAD):
        yield "loads through a flat address"


def table_row(kernel: Kernel) -> str:
    figures = [
        kernel.registers,
        kernel.figure("LDSByteSize"),
        kernel.figure("Occupancy"),
    ]
    figures += [kernel.count(instruction) for instruction in (WIDE_LOAD, DOT, MATRIX)]
    return f"| `{kernel.name}` | {' | '.join(map(str, figures))} |"


def check_chip(folder: Path) -> list[str]:
    chip = folder.name
    faults = []
    rows = []
    for path in sorted(folder.glob("*.s")):
        assembly = path.read_text()
        if re.search(r"\.value_kind:\s+hidden_", assembly):
            faults.append(f"{chip}: a kernel of {path.name} takes hidden arguments")
        for kernel in read_kernels(assembly):
            faults += [f"{chip}: {kernel.name} {fault}" for fault in find_faults(chip, kernel)]
            if kernel.name.startswith("amd_"):
                rows.append(table_row(kernel))
    if not rows:
        faults.append(f"{folder} holds no kernel of the amd family; build that chip first")
    print(f"| {chip} | Registers | Fixed LDS | Waves | 16-byte loads | Dot products | Matrix |")
    print("|---|---:|---:|---:|---:|---:|---:|", *rows, "", sep="\n")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="such as build/kernels/gfx942")
    faults = [fault for folder in parser.parse_args().folders for fault in check_chip(folder)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
