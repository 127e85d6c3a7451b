import ml_dtypes
import numpy as np
import pytest

from onnxruntime_ep_brolly import device_sampling
from onnxruntime_ep_brolly.device_sampling import NOT_FINITE, DeviceSampler
from onnxruntime_ep_brolly.generation_config import GenerationSettings
from onnxruntime_ep_brolly.logit_rules import LogitRules
from onnxruntime_ep_brolly.sampling import Sampler

SIZE = 300
# The temperature, top-k, top-p and min-p.
SETTINGS = [
    (0, 0, 1, 0),
    (1, 0, 0, 0),
    (1e-300, 1, 1, 0),
    (1e300, 5, 1, 0),
    (1.5, 12, 1, 0),
    (0.7, 10, 0.8, 0),
    (1, 0, 1, 0),
    (0.6, 0, 0.9, 0),
    (1, 0, 0.8, 0),
    (1.2, 0, 0.99, 0.02),
    (2, 100, 0.9, 0),
    (1, 10**6, 1, 0.3),
]


@pytest.fixture(autouse=True)
def short_lists(monkeypatch):
    """So that many draws fall near the end of the list, or past it."""
    monkeypatch.setattr(device_sampling, "_SHORTLIST", 16)
    monkeypatch.setattr(device_sampling, "_MAX_SHORTLIST", 32)


@pytest.fixture(autouse=True)
def coarse_precision(monkeypatch):
    """That is for the model, and must not reach the sampler."""
    monkeypatch.setenv("BROLLY_PRECISION", "bf16")


def holding(device, logits):
    sampler = DeviceSampler(device, *logits.shape, logits.dtype)
    resident = device.upload(logits.view(np.uint8))
    sampler.address = resident.data_ptr()
    return sampler, resident


@pytest.mark.parametrize("dtype", [np.float16, np.float32, ml_dtypes.bfloat16])
def test_a_seed_gives_the_tokens_that_it_gives_on_the_host(brolly, device, dtype):
    logits = np.random.default_rng(0).normal(-3, 2, (len(SETTINGS) + 1, SIZE)).astype(dtype)
    logits[:, ::7] = -np.inf
    logits[:, 100] = logits[:, 200] = logits.max(axis=1)
    sampler, _resident = holding(device, logits)
    here, there = (
        {row: Sampler(*s[:3], row, s[3]) for row, s in enumerate(SETTINGS, start=1)}
        for _ in range(2)
    )
    for _ in range(2 if brolly.is_fake else 200):
        assert sampler.prepare(there, {})() == {
            row: sample(logits[row]) for row, sample in here.items()
        }
    np.testing.assert_array_equal(sampler.fetch([2, 5]), logits[[2, 5]].astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, ml_dtypes.bfloat16])
def test_penalties_biases_and_bans_act_as_on_the_host(brolly, device, dtype):
    wishes = [
        {"repetition_penalty": 1.7},
        {},
        {"presence_penalty": 1.5, "frequency_penalty": 0.5},
        {"min_tokens": 3, "end_tokens": frozenset([100, 200]), "no_repeat_ngram_size": 1},
        {"biases": (((100,), -np.inf), ((200, 5), 30), ((5, 6), 1e300)), "repetition_penalty": 0.9},
    ]
    logits = np.random.default_rng(0).normal(0, 2, (len(wishes) + 1, SIZE)).astype(dtype)
    logits[:, [100, 200, 3]] = [10, 9.5, 9]
    sampler, _resident = holding(device, logits)
    # The host is given bfloat16 widened.
    wide = logits if dtype == np.float16 else logits.astype(np.float32)
    for temperature in (0, 2):
        rules = {
            row: LogitRules(GenerationSettings(**w), [3, 9]) for row, w in enumerate(wishes, 1)
        }
        here, there = ({row: Sampler(temperature, seed=row) for row in rules} for _ in range(2))
        for _ in range(3 if brolly.is_fake else 40):
            edits = {row: rule.edits() for row, rule in rules.items()}
            tokens = sampler.prepare(there, edits)()
            for row, rule in rules.items():
                edits[row].apply(edited := wide[row].copy())
                assert tokens[row] == here[row](edited)
                rule.add(tokens[row])


def test_logits_that_are_not_finite_harm_only_their_row(device):
    logits = np.zeros((4, SIZE), np.float16)
    logits[0, 7], logits[1], logits[2, 9], logits[3, 11] = np.nan, -np.inf, np.inf, 99
    sampler, _resident = holding(device, logits)
    for temperature in (0, 1):
        tokens = sampler.prepare({row: Sampler(temperature) for row in range(4)}, {})()
        assert list(tokens.values()) == [NOT_FINITE] * 3 + [11]
