"""Where a chip has matrix instructions, every family of models spends its arithmetic on them."""

import dataclasses
import re

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

from onnxruntime_ep_brolly.writer import SHAPES, Format, write_random
from support import vision
from support.large_operators import Blank, Case
from support.survey import survey

pytestmark = [pytest.mark.only_on("fake"), pytest.mark.own_process]

TOKENS = 1024
TYPES = {"float16": np.float16, "bfloat16": bfloat16, "float32": np.float32}
# Tiled kernels of plain arithmetic, and those that are meant for a few tokens.
SCALAR = r"^(gemm_b?f16|dot_gemm|grouped_gemm_f32|sdpa_prefill|linear_step|expert_gemv)|decode"


@pytest.fixture
def check(brolly, tmp_path, monkeypatch):
    report = tmp_path / "launches.txt"
    monkeypatch.setenv("FAKE_GPU_SURVEY", str(report))

    def check(name, model, blanks, *wanted, has_narrow_layers=False, thin=0):
        session = brolly.open(model, fallback=False, optimised=False)
        launches = survey(brolly, session, blanks, report)
        kernels = {launch.kernel for launch in launches}
        assert not {kernel for kernel in kernels if re.search(SCALAR, kernel)}, name
        for pattern in wanted:
            assert any(re.search(pattern, kernel) for kernel in kernels), (name, pattern, kernels)
        # In float32 the selector keeps plain arithmetic for narrow layers, such as a router.
        plain = sum(launch.kernel.startswith("gemm_f32") for launch in launches)
        tiled = sum("gemm_" in launch.kernel for launch in launches)
        assert plain - thin <= ((tiled - thin) // 2 if has_narrow_layers else 0), name

    return check


def shrink(shape):
    """One layer of each kind, with its real heads."""
    changes = {"layers": 1, "hidden_size": 256, "vocab_size": 64, "context_length": TOKENS}
    changes |= {"heads": 2 * shape.heads // shape.kv_heads, "kv_heads": 2}
    changes["intermediate_size"] = shape.intermediate_size and 256
    if shape.experts:
        changes["experts"] = dataclasses.replace(shape.experts, count=16, chosen=2, width=64)
    if shape.delta_net:
        linear = dataclasses.replace(shape.delta_net, layers=(0,), key_heads=2, value_heads=4)
        changes |= {"layers": 2, "delta_net": linear}
    return dataclasses.replace(shape, **changes)


def prompt_of(path):
    def blank(tensor):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        dims = tensor.shape.dim
        return Blank(dtype, *(d.dim_value or (TOKENS if i else 1) for i, d in enumerate(dims)))

    inputs = onnx.load(path, load_external_data=False).graph.input
    return {value.name: blank(value.type.tensor_type) for value in inputs}


def test_prompts_of_decoders(check, tmp_path):
    for name in "llama-3.1-8b", "gemma-3-4b", "gpt-oss-20b", "qwen3.5-35b-a3b":
        shape = shrink(SHAPES[name])
        wanted = ["^(amd|mma|wgmma)_gemm", "prefill"]
        wanted += ["grouped"] * bool(shape.experts) + ["chunk"] * bool(shape.delta_net)
        for form in (Format(dtype, bits) for dtype in TYPES for bits in (4, None)):
            path = write_random(tmp_path / f"{name}-{form.dtype}-{form.bits}", shape, form)
            check((name, form), path, prompt_of(path), *wanted, has_narrow_layers=shape.experts)


def test_vision_models(check):
    for name in vision.ARCHITECTURES:
        for dtype in TYPES.values():
            _, model = vision.build(name, dtype, 2)
            # Convolutions and TopK have bf16 from here on.
            model.opset_import[0].version = 24
            blanks = {"x": Blank(dtype, 8, 3, 128, 128)}
            check(
                (name, dtype),
                model,
                blanks,
                "^(amd|mma|wgmma).*im2col",
                has_narrow_layers=name != "resnet50",
                # Each squeeze-and-excitation gate has two products with one row an image.
                thin=2 * sum(node.op_type == "HardSigmoid" for node in model.graph.node),
            )


def test_layers_of_encoders_and_paged_decoders(check):
    for dtype in TYPES.values():
        x = Blank(dtype, 8, 512, 256)
        cases = [
            (Case("MatMul", x, y), "gemm")
            for y in (np.zeros((256, 256), dtype), Blank(dtype, 8, 256, 512))
        ]
        for size in 32, 64, 80, 128, 256:
            heads, mask = Blank(dtype, 2, 4, 512, size), Blank(dtype, 2, 1, 512, 512)
            cases.append((Case("Attention", heads, heads, heads, mask), "prefill"))
        rows, pool = Blank(dtype, TOKENS, 512), Blank(dtype, TOKENS // 16, 16, 4, 128)
        places = np.int32([0, TOKENS]), np.int32([0]), np.arange(TOKENS // 16, dtype=np.int32)[None]
        operands = rows, rows, rows, pool, pool, *places
        if dtype != np.float32:
            paged = Case("ms/PagedAttention", *operands, outputs=3, num_heads=4, kv_num_heads=4)
            cases.append((paged, "prefill"))
        for case, word in cases:
            check(case, *case.build(), word)


def test_integer_layers(check):
    product = Case("MatMulInteger", Blank(np.uint8, TOKENS, 256), np.zeros((256, 256), np.int8))
    image, filters = Blank(np.uint8, 8, 64, 56, 56), np.zeros((64, 64, 3, 3), np.uint8)
    for case in product, Case("ConvInteger", image, filters):
        check(case, *case.build(), "gemm_i8")
