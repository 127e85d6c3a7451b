"""Uses a library as its own documentation shows, and prints the result as JSON.

Usage: programs.py LIBRARY. Nothing here knows of brolly, apart from the last line's count of runs.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCE = "The quick brown fox jumps over the lazy dog."


def printed(*lines, size=36):
    from PIL import Image, ImageDraw, ImageFont

    font = ImageFont.load_default(size)
    width = int(max(map(font.getlength, lines))) + size
    image = Image.new("RGB", (width, size * (2 * len(lines) + 1) * 2 // 3), "white")
    for row, line in enumerate(lines):
        ImageDraw.Draw(image).text((size // 2, size * (1 + 4 * row) // 3), line, "black", font)
    return image


def portrait():
    from skimage import data

    return np.ascontiguousarray(data.astronaut()[:, :, ::-1])


def speech():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model, config = (hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = PiperVoice.load(model, config).synthesize(SENTENCE, without_noise)
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def piper():
    audio = speech()
    return {"exact": audio.size, "close": audio[::50].tolist()}


def magika():
    from magika import Magika

    judge, texts = (
        Magika(),
        [Path(argparse.__file__).read_bytes(), b"<html><p>Hello</p></html>" * 9],
    )
    results = [judge.identify_bytes(text) for text in texts]
    return {"exact": [str(r.output.label) for r in results], "close": [r.score for r in results]}


def rapidocr():
    from rapidocr import RapidOCR

    result = RapidOCR(params={"Global.log_level": "error"})(printed("Invoice 2468", SENTENCE))
    return {"exact": result.txts, "close": result.scores}


def ddddocr():
    from ddddocr import DdddOcr

    return {"exact": DdddOcr(show_ad=False).classification(printed("k7w3")), "close": []}


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), dim=384)
    vectors = np.array(list(TextEmbedding(MINILM).embed([SENTENCE, "A short one."])))
    return {"exact": vectors.shape, "close": vectors.ravel().tolist()}


def faster_whisper():
    from faster_whisper.vad import get_vad_model

    time = np.arange(512 * 40, dtype=np.float32) / 16000
    vowel = sum(np.sin(2 * np.pi * 140 * n * time) / n for n in range(1, 12)) * np.sin(6 * time) / 4
    chances = get_vad_model()(vowel.astype(np.float32))
    return {"exact": chances.shape, "close": chances.ravel().tolist()}


def nudenet():
    from nudenet import NudeDetector

    found = NudeDetector().detect(portrait())
    return {"exact": [part["class"] for part in found], "close": [part["score"] for part in found]}


def optimum():
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(
        MINILM, subfolder="onnx", file_name="model.onnx"
    )
    inputs = AutoTokenizer.from_pretrained(MINILM)([SENTENCE], return_tensors="pt")
    states = model(**inputs).last_hidden_state
    return {"exact": states.shape, "close": states.ravel().tolist()}


def sentence_transformers():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        MINILM, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"}
    )
    vectors = model.encode([SENTENCE, "A short one."])
    return {"exact": vectors.shape, "close": vectors.ravel().tolist()}


if __name__ == "__main__":
    result = globals()[sys.argv[1]]()
    if brolly := sys.modules.get("onnxruntime_ep_brolly"):
        result["runs"] = {name: brolly.counter(f"runs.{name}") for name in ("cpu", "cuda", "hip")}
    print(json.dumps(result))
