"""DFT and STFT against NumPy's FFT, and the mel matrix against the CPU provider."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support.compare import FLOATS
from support.graph import Graph
from support.provider import ORT_RELEASE, raises

I64 = np.int64
TOLERANCE = 2e-6


def to_complex(x):
    x = x.astype(np.float64)
    return x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def to_parts(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize("length", [1, 6, 49, 512, 257, 2310, 4099])
@pytest.mark.parametrize("inverse", [0, 1])
def test_any_length(brolly, length, inverse):
    graph = Graph()
    y = graph.node("DFT", graph.random_input(2, length, 2), inverse=inverse)
    expected = (np.fft.ifft if inverse else np.fft.fft)(to_complex(graph.feeds["input0"]))
    graph.check(brolly, y, expected=[to_parts(expected)], tolerance=TOLERANCE)


@pytest.mark.parametrize(("axis", "length"), [(0, None), (1, 5), (-2, 16), (2, 131)])
@pytest.mark.parametrize("opset", [17, 21])
def test_axis_padding_and_one_side(brolly, axis, length, opset):
    graph = Graph()
    inputs = [graph.random_input(3, 8, 11, 1), length and I64(length)]
    if opset == 17:
        y = graph.node("DFT", *inputs, axis=axis, onesided=1)
    else:
        y = graph.node("DFT", *inputs, I64(axis), onesided=1)
    expected = np.fft.rfft(to_complex(graph.feeds["input0"]).real, length, axis % 4)
    graph.check(brolly, y, expected=[to_parts(expected)], tolerance=TOLERANCE, opset=opset)


@pytest.mark.skipif(ORT_RELEASE < 25, reason="ONNX Runtime refuses the node itself")
@pytest.mark.parametrize(("bins", "length"), [(9, None), (9, 17), (9, 10), (9, 30), (132, None)])
def test_real_inverse(brolly, bins, length):
    graph = Graph()
    x = graph.random_input(3, bins, 2)
    y = graph.node("DFT", x, length and I64(length), onesided=1, inverse=1)
    expected = np.fft.irfft(to_complex(graph.feeds[x]), length)
    graph.check(brolly, y, expected=[expected[..., None]], tolerance=TOLERANCE)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("parts", "length", "step", "has_window"),
    [(1, 400, 160, True), (1, 20, 5, True), (2, 139, 200, True), (1, 64, 1000, False)],
)
def test_stft(brolly, dtype, parts, length, step, has_window):
    graph = Graph(dtype)
    x, window = graph.random_input(2, 900, parts), graph.random(length)
    framing = [window] if has_window else [None, I64(length)]
    y = graph.node("STFT", x, I64(step), *framing, onesided=int(parts == 1))
    frames = sliding_window_view(to_complex(graph.feeds[x]), length, 1)[:, ::step]
    expected = np.fft.fft(frames * (window if has_window else 1))
    graph.check(
        brolly, y, expected=[to_parts(expected[..., : length // 2 + 1 if parts == 1 else None])]
    )


def test_the_ends_of_a_real_spectrum_are_real(brolly):
    """Vocoders take the phase, which any rounding there would flip between pi and -pi."""
    graph = Graph()
    y = graph.node("STFT", graph.random_input(1, 300), I64(5), graph.random(20), I64(20))
    (spectrum,) = brolly.run(brolly.session(graph.model(y)), graph.feeds)
    assert spectrum.shape == (1, 57, 11, 2)
    real, imaginary = np.moveaxis(spectrum[:, :, [0, 10]], -1, 0)
    assert not np.signbit(imaginary).any() and imaginary.max() < 1e-29
    np.testing.assert_array_equal(imaginary > 0, real < 0)


def test_only_silence_has_no_phase(brolly):
    """Exports divide the imaginary part by the real one."""
    graph = Graph()
    x = graph.input(np.repeat(np.array([[0.25], [0]], np.float32), 20, 1))
    y = graph.node("STFT", x, I64(5), None, I64(20))
    ((constant,), (silent,)) = brolly.run(brolly.session(graph.model(y)), graph.feeds)[0]
    assert constant.any(-1).all() and np.abs(constant[1:]).max() < 1e-6
    assert not silent.any()


def test_negative_real_bin_has_a_phase_of_plus_pi(brolly):
    """As in PyTorch. Exports tell the side by whether the imaginary part is above zero."""
    graph = Graph()
    x = graph.input(np.tile(np.float32([-0.75, 0.25]), (1, 10)))
    y = graph.node("STFT", x, I64(5), None, I64(20))
    (((bins,),),) = brolly.run(brolly.session(graph.model(y)), graph.feeds)
    np.testing.assert_allclose(bins[[0, 10]], [[-5, 0], [-10, 0]], atol=1e-6)
    assert (bins[[0, 10], 1] > 0).all()


@pytest.mark.parametrize(
    "values", [(80, 400, 16000, 0, 8000), (128, 2048, 44100, 30, 16000), (8, 15, 8192, 0, 4000)]
)
def test_mel_matrix(brolly, values):
    graph = Graph()
    types = I64, I64, I64, np.float32, np.float32
    inputs = [graph.input(np.array(x, dtype)) for x, dtype in zip(values, types, strict=True)]
    graph.check(brolly, graph.node("MelWeightMatrix", *inputs))


@pytest.mark.parametrize(
    ("op", "shape", "values", "cause"),
    [
        ("DFT", (2, 8, 3), [8, 1], "must end in an axis of 1"),
        ("DFT", (2, 8, 1), [0, 1], "dft_length is 0"),
        ("DFT", (2, 8, 1), [8, -1], "axis is the last"),
        ("STFT", (2, 8, 1), [0, None, 4], "frame_step is 0"),
        ("STFT", (2, 8, 1), [1, None, 9], "8 samples, fewer than a frame's 9"),
    ],
)
def test_bad_input(brolly, op, shape, values, cause):
    graph = Graph()
    x = graph.input(graph.random(*shape), ["a", "b", "c"])
    inputs = [None if value is None else graph.input(np.array(value, I64)) for value in values]
    with raises(f"{op} node 'node0': .*{cause}"):
        brolly.session(graph.model(graph.node(op, x, *inputs))).run(None, graph.feeds)
