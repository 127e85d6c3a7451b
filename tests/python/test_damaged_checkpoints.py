"""Fuzzes conversion: a damaged checkpoint gives a model that loads, or one line that says why not.

FUZZ_SECONDS makes a campaign of it, and FUZZ_SEED changes the choices.
"""

import copy
import itertools
import json
import os
import random
import shutil
import time
from collections import Counter

import pytest

from onnxruntime_ep_brolly import BrollyError
from onnxruntime_ep_brolly.writer import Format, convert

pytestmark = [pytest.mark.only_on("cpu"), pytest.mark.filterwarnings("error")]

TRIALS = 150
VALUES = [
    *(0, 1, 2, 3, -1, 15, 16, 17, 64, 1024, 1 << 24, 1 << 31, 1 << 63, 10**400),
    *(0.5, 0.01, 1e-300, 1e30, 1e300, float("nan"), float("inf")),
    *(None, True, False, [], {}, [1, [2]], [0, 0], [1 << 40], {"type": "linear"}),
    *("", "64", "..", "a\0", "a\nb", "\ud800", "x" * 300, "../model.safetensors", "config.json"),
    *(
        "F16",
        "F32",
        "F64",
        "I8",
        "F8_E4M3",
        "qwen2",
        "qwen3",
        "mistral",
        "linear",
        "llama3",
        "yarn",
    ),
]
# Fields that the checkpoint lacks, to be damaged too.
EXTRA_FIELDS = {
    "head_dim": 16,
    "eos_token_id": [1, 2],
    "partial_rotary_factor": 1.0,
    "sliding_window": 8,
    "tie_word_embeddings": False,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
}
FORMATS = [Format(), Format("float32", 8, zero_points=True), Format(bits=None), Format(block=128)]


def damage_json(rng, data):
    root = parent = json.loads(data)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.85):
            break
        parent = parent[key]
    if rng.random() < 0.15:
        del parent[key]
    else:
        parent[key] = copy.deepcopy(rng.choice(VALUES))
    return json.dumps(root).encode()


def damage_bytes(rng, data):
    at = rng.randrange(rng.choice([8, len(data)]))
    if rng.random() < 0.3:
        return data[:at]
    patch = rng.choice([rng.randbytes(2), b"\xff" * 4, bytes(64), b"\x47" * 64, b"\1\0" * 64])
    return data[:at] + patch + data[at + len(patch) :]


def damage(rng, name, data):
    if rng.random() < (0.1 if name.endswith(".json") else 0.5):
        return damage_bytes(rng, data)
    if name.endswith(".json"):
        return damage_json(rng, data)
    end = 8 + int.from_bytes(data[:8], "little")
    header = damage_json(rng, data[8:end])
    return len(header).to_bytes(8, "little") + header + data[end:]


def test_damaged_checkpoints(make_checkpoint, brolly, tmp_path):
    folder = make_checkpoint(shards=2, num_hidden_layers=1, **EXTRA_FIELDS).folder
    names = ["config.json"] * 4 + sorted(path.name for path in folder.glob("model*"))
    seed, seconds = (int(os.environ.get(f"FUZZ_{name}", 0)) for name in ("SEED", "SECONDS"))
    end, outcomes = time.monotonic() + seconds, Counter()
    for trial in itertools.count():
        if time.monotonic() > end if seconds else trial == TRIALS:
            break
        rng = random.Random(f"{seed} {trial}")
        path = folder / rng.choice(names)
        original = path.read_bytes()
        path.write_bytes(damage(rng, path.name, original))
        try:
            brolly.session(convert(folder, tmp_path / "out", rng.choice(FORMATS)))
            outcomes["loaded"] += 1
        except BrollyError as error:
            assert str(error).strip()
            outcomes["refused"] += 1
        except BaseException:
            print(f"trial {trial} of FUZZ_SEED={seed}, {path.name}: {path.read_bytes()[:900]}")
            raise
        path.write_bytes(original)
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
    print(dict(outcomes))
    assert min(outcomes["loaded"], outcomes["refused"]) > outcomes.total() / 10
