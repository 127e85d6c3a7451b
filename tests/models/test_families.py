"""Today's families, as real exporters write them, run whole and give transformers' answers."""

import itertools

import pytest

from onnxruntime_ep_brolly import BrollyError
from support import families
from support.tiny_models import TinyModel, check_export, check_genai, check_generator

pytestmark = pytest.mark.slow

# Accuracy level 4, the default of two targets, would let activations be rounded to int8.
BUILDER = ["builder-cpu-int4-accuracy_level=0", "builder-cuda-int4", "builder-webgpu-int4"]
MOBIUS = ["mobius-cpu-fp32", "mobius-cuda-fp16"]
EXPORTS = {
    "GPT_OSS": [*BUILDER, "builder-cuda-fp16", "builder-cuda-int4-moe_quant_type=mxfp4"],
    # In fp16 mobius mixes types in a Mul, which ONNX Runtime refuses.
    "GPT_OSS_TRUNCATED": MOBIUS[:1],
    "QWEN3_MOE": MOBIUS,
    "GRANITE": BUILDER + MOBIUS,
    "GRANITE_MOE": MOBIUS,
    "GEMMA4_DENSE": BUILDER,
    "GEMMA4_MOE": BUILDER,
    "GEMMA4_SHARED_KV": MOBIUS,
}
each_export = pytest.mark.parametrize(
    ("family", "export"), [(family, name) for family, names in EXPORTS.items() for name in names]
)


@each_export
def test_logits_are_those_of_transformers(brolly, family, export):
    model = TinyModel(getattr(families, family))
    check_export(brolly, model, model.export(export))
    check_generator(brolly, model, model.export(export))


@each_export
def test_genai_generates_the_tokens_of_transformers(brolly, family, export):
    model = TinyModel(getattr(families, family))
    # mobius spells out this model's attention.
    if family == "GPT_OSS_TRUNCATED":
        with pytest.raises(BrollyError, match="grows by Concat"):
            check_genai(brolly, model, model.export(export))
        return
    check_genai(brolly, model, model.export(export))


@pytest.mark.parametrize(
    ("family", "export"),
    [
        *itertools.product(["GEMMA3_VL", "QWEN3_VL", "GEMMA4_VL"], MOBIUS),
        *itertools.product(["SMOLVLM"], ["smolvlm-cpu-fp32", "smolvlm-cuda-fp16"]),
    ],
)
def test_an_image_goes_through_all_three_graphs(brolly, family, export):
    model = TinyModel(getattr(families, family), image=True)
    check_export(brolly, model, model.export(export))
