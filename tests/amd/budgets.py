"""What the hot loop of each AMD kernel may spend beside its real work.

The figures stand a little above what clang 22 gives. They show that a change made a loop worse,
and say nothing of its speed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from assembly import BARRIER, BRANCH, DOT, FULL_WAIT, MATRIX, SHARED_LOAD, VECTOR, Kernel

CHIPS = ("gfx942", "gfx1151", "gfx1201")


@dataclass(frozen=True)
class Budget:
    # For each matrix instruction, or else each dot product, on the three chips.
    vector: tuple[float, float, float]
    shared_loads: tuple[float, float, float]
    # For a turn of the loop.
    branches: int
    barriers: int
    full_waits: int


# 64 dot products take 128 weights.
PER_128_WEIGHTS = (220 / 64,) * 3

# The first pattern that is found in a kernel's name applies. Zeros are for chips that lack it.
BUDGETS = {
    "gemm_f16_128x256": Budget((0.7, 1.7, 1.4), (0.2, 1.0, 0.5), 4, 1, 1),
    "gemm_b?f16_(im2col_)?128x128": Budget((1.6, 4.3, 3.7), (0.3, 1.5, 0.8), 4, 1, 0),
    "gemm_b?f16_(im2col_128x64|64x128)": Budget((2.8, 6.5, 6.2), (0.4, 2.5, 1.3), 4, 1, 0),
    "gemm_b?f16_(im2col_)?(64x64|32x128)": Budget((5.3, 14.3, 11.3), (0.7, 3.0, 1.5), 4, 1, 0),
    "gemm_f16_quantised_128x128": Budget((2.1, 5.0, 4.7), (0.3, 1.5, 0.8), 4, 1, 1),
    "gemm_f16_quantised_32x128": Budget((7.2, 16.5, 15.5), (0.7, 3.0, 1.5), 4, 1, 1),
    "gemm_f16_quantised_16x128": Budget((14.5, 33.3, 31.5), (0.8, 4.0, 2.0), 4, 1, 1),
    "gemm_f16_fp4": Budget((4.6, 9.6, 9.4), (0.4, 2.0, 1.0), 4, 1, 0),
    "gemm_bf16_quantised_128x128": Budget((4.2, 10.0, 9.9), (0.3, 1.5, 0.8), 4, 1, 2),
    "gemm_bf16_(quantised|fp4)": Budget((15.6, 37.3, 36.4), (0.7, 3.0, 1.5), 4, 1, 1),
    "gemm_f32": Budget((2.1, 0.0, 0.0), (0.2, 0.0, 0.0), 4, 1, 0),
    "gemm_split_quantised": Budget((9.9, 21.2, 21.7), (0.3, 1.5, 0.8), 4, 1, 1),
    "gemm_split_im2col": Budget((5.3, 11.7, 11.3), (0.4, 2.0, 1.0), 4, 1, 0),
    "gemm_split": Budget((5.2, 11.7, 11.3), (0.4, 2.0, 1.0), 4, 1, 2),
    "gemm_i8_im2col_128x128": Budget((2.5, 0.8, 2.8), (0.3, 0.8, 0.4), 4, 1, 1),
    "gemm_i8_im2col": Budget((6.2, 3.7, 7.0), (0.5, 1.5, 0.8), 4, 1, 2),
    "gemm_i8.*128x128": Budget((2.3, 0.8, 2.8), (0.3, 0.8, 0.4), 4, 1, 1),
    "gemm_i8": Budget((5.7, 3.7, 6.8), (0.5, 1.5, 0.8), 4, 1, 2),
    "expert_gemv": Budget((6.7, 7.3, 7.3), (0.3, 0.3, 0.3), 18, 0, 4),
    "gemv_f16_q4_1": Budget(PER_128_WEIGHTS, (0.2, 0.2, 0.2), 2, 0, 0),
    "gemv_bf16_q4_1": Budget(PER_128_WEIGHTS, (0.2, 0.2, 0.2), 2, 0, 0),
    "gemv.*q8_1": Budget((5.0, 5.0, 5.0), (0.2, 0.2, 0.2), 2, 0, 0),
    "gemv_f16_1": Budget((3.1, 3.3, 3.0), (0.2, 0.2, 0.2), 2, 0, 0),
    "gemv": Budget((2.5, 2.5, 2.5), (0.2, 0.2, 0.2), 2, 0, 1),
    "sdpa_decode": Budget((2.3, 2.4, 2.4), (0.3, 0.3, 0.3), 24, 0, 11),
    "prefill_f16_128": Budget((2.4, 5.5, 4.2), (0.3, 2.0, 1.0), 18, 2, 2),
    "prefill_general_f16": Budget((2.7, 6.0, 4.6), (0.3, 2.0, 1.0), 34, 2, 4),
    "prefill_(f16_256|bf16_128)": Budget((3.1, 7.2, 5.7), (0.3, 2.0, 1.0), 34, 2, 4),
    "prefill_b?f16_64": Budget((4.5, 9.3, 6.7), (0.3, 2.0, 1.0), 17, 2, 2),
    "prefill_few": Budget((4.2, 11.8, 8.7), (0.3, 2.0, 1.0), 30, 2, 4),
    "prefill_f32": Budget((1.1, 0.0, 0.0), (0.2, 0.0, 0.0), 18, 2, 2),
    "prefill_split": Budget((5.9, 19.7, 12.6), (0.2, 1.4, 0.7), 39, 2, 4),
    "chunk_prepare": Budget((2.6, 5.7, 4.2), (0.8, 3.0, 1.5), 2, 0, 0),
    "chunk_scan": Budget((8.7, 21.9, 19.1), (0.6, 2.3, 1.3), 26, 2, 4),
}


def work_of(kernel: Kernel) -> str:
    return MATRIX if kernel.count(MATRIX) else DOT


def find_excesses(chip: str, kernel: Kernel) -> Iterator[str]:
    budget = next((b for pattern, b in BUDGETS.items() if re.search(pattern, kernel.name)), None)
    loops = kernel.hot_loops(work_of(kernel))
    if not (budget and loops):
        yield "has no budget" if loops else "has no hot loop"
        return
    for loop in loops:
        work, own = loop.count(work_of(kernel)), CHIPS.index(chip)
        for what, instruction, most in (
            ("vector instructions", VECTOR, budget.vector[own] * work),
            ("shared loads", SHARED_LOAD, budget.shared_loads[own] * work),
            ("branches", BRANCH, budget.branches),
            ("barriers", BARRIER, budget.barriers),
            ("full waits", FULL_WAIT, budget.full_waits),
        ):
            if loop.count(instruction) > most:
                yield f"has {loop.count(instruction)} {what} in its hot loop, not {most:.0f}"
