"""Write a safetensors file of 2 GiB, and time loading it onto the GPU with PyTorch.

Pass the same path to runtime_bench afterwards, while the system still has it cached.
"""

import statistics
import sys
import time
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

TENSORS = 64
ELEMENTS = 16 << 20


def main() -> None:
    path = Path(sys.argv[1])
    weights = torch.randn(ELEMENTS).half()
    save_file({f"weight{i}": weights.roll(i) for i in range(TENSORS)}, path)
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        load_file(path, device="cuda")
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    print(f"safetensors, ms a GB: {statistics.median(seconds) * 1e12 / path.stat().st_size:.2f}")


if __name__ == "__main__":
    main()
