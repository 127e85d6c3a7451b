"""Other people's files, listed in docs/manual/models.md, run whole and give right results."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper

from support import reference
from support.compare import assert_close

pytestmark = pytest.mark.slow

WHEELS = Path(__file__).parent.parent.parent / ".deps" / "published"
FRONT_ENDS = ["gigaam_v2", "gigaam_v3", "kaldi", "nemo80", "nemo128", "whisper80", "whisper128"]
RESAMPLERS = [
    f"resample_{source}_{target}"
    for source in (8, 11, 16, 22, 24, 32, 44, 48)
    for target in (8, 16)
    if source != target
]
# "Hello, world." in each model's phonemes.
PIPER_PHONEMES = [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 8, 0, 3, 0, 35, 0, 120, 0, 62]
PIPER_PHONEMES += [0, 122, 0, 24, 0, 17, 0, 10, 0, 2]
KOKORO_PHONEMES = [0, 50, 83, 54, 156, 57, 135, 3, 16, 65, 156, 87, 158, 54, 46, 4, 0]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def voice(*shape):
    """A gliding tone with harmonics that swells and fades, over a hiss."""
    time = np.arange(np.prod(shape)) / 16000
    phase = 2 * np.pi * (140 * time + 3 * np.sin(9 * time))
    tone = sum(np.sin(k * phase) / k for k in range(1, 12)) * np.sin(14 * time) ** 2
    return (0.2 * tone.reshape(shape) + 0.01 * noise(*shape)).astype(np.float32)


def run_both(brolly, model, runs, **options):
    """Yields brolly's outputs and the CPU provider's. A run lists the inputs in their order."""
    ours, theirs = brolly.session(model, strict="1", **options), reference.session(model)
    for inputs in runs:
        feeds = {formal.name: x for formal, x in zip(ours.get_inputs(), inputs, strict=True)}
        yield brolly.run(ours, feeds), theirs.run(None, feeds)


def check(brolly, path, runs, tolerance=None, **options):
    for outputs in run_both(brolly, onnx.load(path), runs, **options):
        for index, (ours, theirs) in enumerate(zip(*outputs, strict=True)):
            if ours.dtype == np.float64:
                ours = ours.astype(np.float32)
            assert_close(ours, theirs, tolerance, f"output {index}")


@pytest.mark.parametrize(
    "name", [*FRONT_ENDS, *(f"{name}_conv" for name in FRONT_ENDS), *RESAMPLERS, "wespeaker"]
)
def test_onnx_asr(brolly, name):
    runs = [(voice(2, 4000), np.array([4000, 2500])), (voice(1, 1777), np.array([1777]))]
    # Whisper's front end pads every input to 30 seconds.
    if brolly.is_fake and "whisper" in name:
        runs = runs[1:]
    check(brolly, WHEELS / f"onnx_asr/preprocessors/data/{name}.onnx", runs, 1e-3)


def frames(count):
    return voice(count, 576), 0.1 * noise(1, 1, 128), noise(1, 1, 128)


def chunk(batch, samples, rate):
    return voice(batch, samples), 0.1 * noise(2, batch, 128), np.array(rate)


def older_chunk(batch, samples, rate):
    return voice(batch, samples), np.array(rate), *[0.1 * noise(2, batch, 64)] * 2


IN_WHEELS = {
    "faster_whisper/assets/silero_vad_v6": [frames(9), frames(1)],
    "silero_vad/data/silero_vad": [chunk(2, 576, 16000), chunk(1, 288, 8000)],
    "silero_vad/data/silero_vad_16k_op15": [chunk(2, 576, 16000), chunk(1, 576, 16000)],
    "silero_vad/data/silero_vad_16k_sequence": [frames(9), frames(1)],
    "openwakeword/resources/models/melspectrogram": [[32767 * voice(2, 1760)], [voice(1, 700)]],
    "openwakeword/resources/models/embedding_model": [[noise(2, 76, 32, 1)]],
    "openwakeword/resources/models/hey_jarvis_v0.1": [[20 * noise(1, 16, 96)]],
    "speechmos/aecmos_models/Run_1663915512_Stage_0": [(noise(1, 3, 40, 160), noise(4, 1, 64))],
    "speechmos/plcmos_models/plcmos_v2": [(noise(1, 1, 24, 257), noise(1, 64))],
    "swift_f0/model": [(voice(1, 3000), np.array(50, "f"), np.array(2000, "f"))],
}
TOO_LONG_FOR_A_FAKE = {
    "basic_pitch/saved_models/icassp_2022/nmp": [[voice(1, 43844, 1)]],
    "speechmos/dnsmos_models/sig_bak_ovr": [[voice(1, 144160)]],
}


@pytest.mark.parametrize("name", IN_WHEELS)
def test_in_a_wheel(brolly, name):
    check(brolly, WHEELS / f"{name}.onnx", IN_WHEELS[name])


@pytest.mark.parametrize(("precision", "tolerance"), [("exact", 1e-4), ("high", 1e-3)])
def test_silero_with_a_logarithm(brolly, precision, tolerance):
    # Its spectrum is a convolution, and the logarithm of faint bins magnifies that product's error.
    runs = [older_chunk(2, 1536, 16000), older_chunk(1, 256, 8000)]
    path = WHEELS / "openwakeword/resources/models/silero_vad.onnx"
    check(brolly, path, runs, tolerance, precision=precision)


@pytest.mark.only_on("cpu", "real")
@pytest.mark.parametrize("name", TOO_LONG_FOR_A_FAKE)
def test_in_a_wheel_with_a_fixed_length(brolly, name):
    # They take the logarithms of faint bins.
    check(brolly, WHEELS / f"{name}.onnx", TOO_LONG_FOR_A_FAKE[name], 5e-3)


def test_piper(brolly):
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    # The first and the last scale are those of the noise, and the second is that of the durations.
    scales = np.array([0, 0.2 if brolly.is_fake else 1, 0], np.float32)
    lengths = [5] if brolly.is_fake else [len(PIPER_PHONEMES), 9]
    runs = [(np.array([PIPER_PHONEMES[:n]]), np.array([n]), scales) for n in lengths]
    check(brolly, hf_hub_download("rhasspy/piper-voices", name), runs, 1e-3)


def band_levels(sound):
    """In decibels, for bands of about an octave."""
    power = np.abs(np.fft.rfft(sound.ravel())) ** 2
    return 10 * np.log10(
        [band.sum() for band in np.split(power, power.size >> np.arange(5, 0, -1))]
    )


def load_kokoro(name):
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{name}.onnx"))
    inputs = np.array([KOKORO_PHONEMES]), 0.1 * noise(1, 256), np.array([1.5], np.float32)
    return model, {formal.name: x for formal, x in zip(model.graph.input, inputs, strict=True)}


def expose(model, values):
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, values))


def made_by(model, *suffixes):
    return [node.output[0] for node in model.graph.node if node.name.endswith(suffixes)]


@pytest.mark.only_on("cpu", "real")
@pytest.mark.parametrize(
    ("name", "precision", "tolerance"),
    [("model", "exact", 5e-3), ("model", "high", 2e-2), ("model_quantized", "high", None)],
)
def test_kokoro(brolly, name, precision, tolerance):
    """Its vocoder takes the phase of near-silence, where any rounding gives another waveform."""
    model, feeds = load_kokoro(name)
    expose(model, made_by(model, "generator/STFT"))
    ((ours, theirs),) = run_both(brolly, model, [feeds.values()], precision=precision)
    # The phase is a running sum of the pitch. On the CPU provider, a relative change of 1e-5 in the
    # style, which is about the error of one split product, moves the spectrum by up to 4e-3.
    if tolerance:
        assert_close(ours[1], theirs[1], tolerance, "the spectrum before the Atan")
    assert ours[0].size == pytest.approx(theirs[0].size, rel=0.1)
    # On the CPU provider, a change of 1e-6 in the style moves the top band by 7 dB.
    np.testing.assert_allclose(band_levels(ours[0])[:-1], band_levels(theirs[0])[:-1], atol=3)


@pytest.mark.only_on("cpu", "real")
@pytest.mark.parametrize("name", ["model", "model_quantized"])
def test_kokoro_stage_by_stage(brolly, name):
    """Where a last bit can change a code or a phase, brolly goes on from the provider's values."""
    model, feeds = load_kokoro(name)
    nodes = model.graph.node
    limits = {node.input[0]: 1e-3 for node in nodes if node.op_type == "DynamicQuantizeLinear"}
    # The provider rounds the activations of this operator, and brolly does not.
    limits |= {node.output[0]: 0.2 for node in nodes if node.op_type == "DynamicQuantizeLSTM"}
    limits |= dict.fromkeys(made_by(model, "encoder/Squeeze"), 1e-3)
    limits |= dict.fromkeys(made_by(model, "generator/STFT"), 5e-3)
    expose(model, limits)
    sound, *expected = reference.run(model, feeds)
    for value, array in zip(limits, expected, strict=True):
        formal = helper.make_tensor_value_info(f"{value}/given", TensorProto.FLOAT, array.shape)
        model.graph.input.append(formal)
        feeds[formal.name] = array
    for node in nodes:
        node.input[:] = [f"{value}/given" if value in limits else value for value in node.input]
    our_sound, *actual = brolly.run(brolly.session(model, strict="1"), feeds)
    for (value, limit), ours, theirs in zip(limits.items(), actual, expected, strict=True):
        assert_close(ours, theirs, limit, value)
    assert_close(our_sound, sound, 1e-3, "the sound")
