"""Checks the AMD assembly that a build leaves in build/kernels, and prints each kernel's resources.

No kernel may use scratch memory, where spilled registers go, or hidden arguments. Each kernel of
the amd family must hold the instructions that it was written for, and keep to its budget.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import budgets
from assembly import (
    BARRIER,
    BRANCH,
    DOT,
    FULL_WAIT,
    MATRIX,
    SHARED_LOAD,
    VECTOR,
    WIDE_LOAD,
    Kernel,
    read_kernels,
)

# One such load would wait for shared and global memory together.
FLAT_LOAD = r"flat_load"
SCRATCH = r"(scratch|buffer)_(load|store)"
COUNTED = {
    "Matrix": MATRIX,
    "Dot": DOT,
    "Vector": VECTOR,
    "Shared loads": SHARED_LOAD,
    "Branches": BRANCH,
    "Barriers": BARRIER,
    "Full waits": FULL_WAIT,
}


def is_tuned(kernel: Kernel) -> bool:
    """The experts' rows serve every GPU, and take AMD's instructions there."""
    return bool(re.match("amd_|grouped_gemm_b?f16|expert_gemv_f16", kernel.name))


def intended_instructions(chip: str, name: str) -> list[str]:
    if not name.startswith("amd_"):
        return []
    is_tiled = any(word in name for word in ("gemm", "prefill", "chunk"))
    uses_matrices = is_tiled and not chip.startswith("gfx10")
    return [WIDE_LOAD, MATRIX if uses_matrices else DOT]


def find_faults(chip: str, kernel: Kernel) -> Iterator[str]:
    # Scalar registers that end up in the lanes of a vector register can leave a frame unused.
    if kernel.count(SCRATCH):
        yield f"uses {kernel.figure('ScratchSize')} bytes of scratch memory"
    for instruction in intended_instructions(chip, kernel.name):
        if not kernel.count(instruction):
            yield f"lacks {instruction}"
    if kernel.name.startswith("amd_") and kernel.count(FLAT_LOAD):
        yield "loads through a flat address"
    if is_tuned(kernel) and chip in budgets.CHIPS:
        yield from budgets.find_excesses(chip, kernel)


def table_row(kernel: Kernel) -> str:
    """With the most of each kind of instruction that a turn of a hot loop has."""
    loops = kernel.hot_loops(budgets.work_of(kernel))
    figures = [kernel.registers, kernel.figure("Occupancy")]
    figures += [max((loop.count(kind) for loop in loops), default=0) for kind in COUNTED.values()]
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
            if is_tuned(kernel):
                rows.append(table_row(kernel))
    if not rows:
        faults.append(f"{folder} holds no kernel of the amd family; build that chip first")
    print(f"| {chip} | Registers | Waves | {' | '.join(COUNTED)} |")
    print("|---|" + "---:|" * (2 + len(COUNTED)), *rows, "", sep="\n")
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
