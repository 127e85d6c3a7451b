"""The cache of converted checkpoints."""

import json
import os
import signal

import pytest
import safetensors.numpy

from onnxruntime_ep_brolly import BrollyError
from onnxruntime_ep_brolly.device import Device
from onnxruntime_ep_brolly.model_source import find_model
from onnxruntime_ep_brolly.writer import Format
from support.vocabularies import save

pytestmark = pytest.mark.only_on("cpu")

# Converts until its weights are written, says so, and waits.
STALLED_CONVERSION = """
import sys, time
from onnxruntime_ep_brolly.device import Device
from onnxruntime_ep_brolly.model_source import find_model
from onnxruntime_ep_brolly.writer import Format, decoder
decoder._genai_config = lambda *_: (print(flush=True), time.sleep(100))
find_model(sys.argv[1], Format(bits=8), device=Device())
"""


@pytest.fixture
def checkpoint(make_checkpoint):
    return make_checkpoint()


@pytest.fixture
def cached(tmp_path):
    return lambda: sorted((tmp_path / "cache" / "brolly").iterdir())


def find(checkpoint, **form):
    return find_model(str(checkpoint.folder), Format(**form), device=Device())


def test_new_weights_of_the_same_size_and_date_are_converted(checkpoint, cached):
    path = checkpoint.folder / "model.safetensors"
    before, status = find(checkpoint).with_suffix(".onnx.data").read_bytes(), path.stat()
    checkpoint.tensors["model.layers.1.input_layernorm.weight"][3] += 1
    with path.open("r+b") as file:
        file.write(safetensors.numpy.save(checkpoint.tensors))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    model = find(checkpoint)
    assert model.with_suffix(".onnx.data").read_bytes() != before
    assert cached() == [model.parent]


def test_edits_that_change_no_weight_convert_nothing(checkpoint, cached):
    folder, model = checkpoint.folder, find(checkpoint)
    written = model.stat().st_mtime_ns
    save(folder, "config.json", checkpoint.config | {"eos_token_id": 7, "use_cache": False})
    save(folder, "generation_config.json", {"temperature": 0.5})
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    (folder / "model.safetensors").touch()
    assert find(checkpoint).stat().st_mtime_ns == written
    assert cached() == [model.parent]


def test_each_format_keeps_its_latest_conversion(checkpoint, cached):
    first, others = find(checkpoint), [find(checkpoint, bits=bits).parent for bits in (8, None)]
    save(checkpoint.folder, "config.json", checkpoint.config | {"rope_theta": 5})
    half, second = find(checkpoint, bits=None), find(checkpoint)
    assert second != first and half.parent not in others
    save(checkpoint.folder, "config.json", checkpoint.config | {"vocab_size": 5})
    with pytest.raises(BrollyError, match="implies"):
        find(checkpoint)
    assert cached() == sorted([second.parent, half.parent, others[0]])


def test_a_killed_conversion_is_removed_but_not_a_running_one(checkpoint, cached, spawn):
    with spawn("-c", STALLED_CONVERSION, checkpoint.folder) as process:
        try:
            assert process.stdout.readline() == "\n"
            unfinished, model = cached(), find(checkpoint)
            assert unfinished and cached() == sorted([*unfinished, model.parent])
        finally:
            process.send_signal(signal.SIGKILL)
    assert find(checkpoint) == model
    assert cached() == [model.parent]


def test_the_command_lists_and_removes(checkpoint, cached, command, refusal):
    assert json.loads(command("cache", "--json").out)["conversions"] == []
    small, large = (find(checkpoint, bits=bits).parent for bits in (4, 8))
    listed = json.loads(command("cache", "--json").out)["conversions"]
    assert [(c["name"], c["source"], c["format"]) for c in listed] == [
        (small.name, str(checkpoint.folder), "int4-block32-float16"),
        (large.name, str(checkpoint.folder), "int8-block32-float16"),
    ]
    assert listed[0]["bytes"] == sum(path.stat().st_size for path in small.iterdir())
    assert large.name in command("cache").out
    assert "no conversion" in refusal("cache", "--remove", small.name, "..")
    assert command("cache", "--remove", small.name).code == 0
    assert cached() == [large]
    find(checkpoint)
    assert command("cache", "--remove", checkpoint.folder).code == 0
    assert cached() == []

    find(checkpoint)
    (small.parent / "notes").mkdir()
    checkpoint.folder.rename(checkpoint.folder.with_name("moved"))
    assert "(gone)" in command("cache").out
    assert command("cache", "--clear").code == 0
    assert cached() == [small.parent / "notes"]
