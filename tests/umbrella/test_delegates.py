"""Loading of, and routing to, delegates: a stand-in plays AMD's three backends."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

from ep.log import warnings
from support.graph import Graph
from support.provider import EP_NAME, raises

on_cpu = pytest.mark.only_on("cpu")
on_hip = pytest.mark.only_on("hip")
on_a_fake = pytest.mark.only_on("fake")


def is_loaded(path):
    return str(path) in Path("/proc/self/maps").read_text()


@on_cpu
def test_amds_backends_are_found_beside_the_library(umbrella, tmp_path):
    for name in ("migraphx", "directx", "hipep"):
        shutil.copy(umbrella.stand_in, tmp_path / f"lib{name}-backend.so")
    umbrella.register(shutil.copy(umbrella.library, tmp_path))
    expected = {
        "MIGraphX": ["migraphx", "Optimize", "2", "3"],
        "DirectML": ["directml", "DIRECTX", "eager", "1", "4"],
        "hip": ["hip-backend"],
        EP_NAME: ["", "auto", "llm", "hip", "5", "cpu"],
    }
    for provider, profiles in expected.items():
        assert {umbrella.who_runs(profile=profile) for profile in profiles} == {provider}
    assert umbrella.who_runs(model_fw="webnn") == "DirectML"


@on_cpu
def test_nothing_is_loaded_from_the_working_directory(umbrella, tmp_path, monkeypatch, capfd):
    planted = shutil.copy(umbrella.stand_in, tmp_path / "libmigraphx-backend.so")
    monkeypatch.chdir(tmp_path)
    umbrella.register(BROLLY_DELEGATES="one=./libmigraphx-backend.so;two=libmigraphx-backend.so")
    assert not is_loaded(planted)
    assert ["not absolute" in line for line in warnings(capfd)] == [True, True]


@on_cpu
@pytest.mark.parametrize("separator", ":;,")
def test_list_whose_paths_hold_separators(umbrella, tmp_path, separator):
    path = shutil.copy(umbrella.stand_in, tmp_path / "a:b;c, é.so")
    umbrella.register(BROLLY_DELEGATES=f"One={path}{separator}two={umbrella.stand_in}{separator}")
    assert [umbrella.who_runs(profile=name) for name in ("one", "TWO")] == ["One", "two"]
    with raises("unknown profile 'three'.*auto.*One, two"):
        umbrella.who_runs(profile="three")


@on_cpu
def test_delegate_in_our_memory_cannot_name_another(umbrella):
    umbrella.register(BROLLY_DELEGATES=f"one={umbrella.stand_in}", STAND_IN_FAULT="default_memory")
    assert umbrella.who_runs(profile="one") == "one"


@on_cpu
def test_options_reach_the_delegate(umbrella):
    umbrella.register(BROLLY_DELEGATES=f"migraphx={umbrella.stand_in};other={umbrella.stand_in}")

    def received(profile, config=None, **options):
        with raises(f"delegate '{profile}' failed") as error:
            umbrella.who_runs(
                config=config, profile=profile, echo="1", exhaustive_tune="1", **options
            )
        return {entry.split("]")[0] for entry in str(error.value).split(" [ep.")[1:]}

    assert received("other") == {"other.echo=1", "other.colour=default"}
    assert "other.colour=red" in received("other", colour="red")
    assert "other.colour=blue" in received("other", {"ep.other.colour": "blue"}, colour="red")
    assert "migraphx.exhaustive_tune=1" in received("migraphx")


@on_cpu
@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("missing", "No such file"),
        ("text", "too short|invalid ELF"),
        ("itself", "is brolly"),
        ("factory", "no factory"),
        ("devices", "no listing"),
    ],
)
def test_broken_delegate(umbrella, tmp_path, kind, reason):
    path = tmp_path / "broken.so"
    if kind == "text":
        path.write_text("no library")
    elif kind == "itself":
        path = umbrella.library
    elif kind != "missing":
        shutil.copy(umbrella.stand_in, path)
    umbrella.register(BROLLY_DELEGATES=f"broken={path}", STAND_IN_FAULT=kind)
    assert kind == "itself" or not is_loaded(path)
    assert umbrella.who_runs(profile="broken") == EP_NAME
    with raises(f"broken backend is absent: .*({reason})"):
        umbrella.who_runs(profile="broken", strict="1")


@on_cpu
@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ("nonsense", "must read name=path"),
        ("=/lib.so", "must read name=path"),
        ("cpu={path}", "name is taken"),
        ("a={path};A={path}", "name is taken"),
        ("n" * 64 + "={path}", "too long"),
        ("a=/" + "p" * 5000, "too long"),
        (";".join(f"n{index}={{path}}" for index in range(17)), "too many"),
    ],
    ids=range(7),
)
def test_bad_list(umbrella, capfd, entries, reason):
    umbrella.register(BROLLY_DELEGATES=entries.format(path=umbrella.stand_in))
    [warning] = warnings(capfd)
    assert reason in warning
    assert umbrella.who_runs() == EP_NAME


@on_cpu
def test_delegate_is_loaded_exactly_while_a_factory_lives(umbrella, tmp_path):
    path = shutil.copy(umbrella.stand_in, tmp_path)
    umbrella.register(BROLLY_DELEGATES=f"other={path}")
    ort.register_execution_provider_library("overlapping", str(umbrella.library))
    umbrella.unregister()
    assert is_loaded(path)
    ort.unregister_execution_provider_library("overlapping")
    assert not is_loaded(path)


@pytest.mark.only_on("cuda", "hip")
def test_delegate_with_other_memory_is_chosen_at_registration(umbrella):
    delegates = f"other={umbrella.stand_in}"
    umbrella.register(BROLLY_DELEGATES=delegates)
    with raises("BROLLY_PROFILE=other"):
        umbrella.who_runs(profile="other", strict="1")
    umbrella.unregister()
    umbrella.register(BROLLY_DELEGATES=delegates, BROLLY_PROFILE="other")
    assert umbrella.backends() == ["other"]
    assert umbrella.who_runs() == umbrella.who_runs(profile="llm") == "other"
    with raises("BROLLY_PROFILE=llm"):
        umbrella.who_runs(profile="llm", strict="1")


@on_hip
@on_a_fake
@pytest.mark.parametrize("profiles", [("auto", "migraphx"), ("migraphx", "auto")])
def test_sessions_of_two_backends_share_one_memory(umbrella, profiles):
    umbrella.register(BROLLY_DELEGATES=f"migraphx={umbrella.stand_in}", STAND_IN_MEMORY="hip")
    graph = Graph()
    model = graph.model(graph.node("Identity", graph.random_input(3, 5)))
    data = graph.feeds["input0"]
    values = [
        ort.OrtValue.ortvalue_from_numpy(array, "gpu", 0, 0x1002)
        for array in (data, np.zeros_like(data), np.zeros_like(data))
    ]
    sessions = [umbrella.open(model, profile=profile) for profile in profiles]
    assert {session.get_providers()[0] for session in sessions} == {EP_NAME, "MIGraphX"}
    for index, session in enumerate(sessions):
        binding = session.io_binding()
        binding.bind_ortvalue_input("input0", values[index])
        binding.bind_ortvalue_output("node0_0", values[index + 1])
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(values[index + 1].numpy(), data)


@on_hip
@on_a_fake
@pytest.mark.own_process(FAKE_GPU_ARCH="gfx1010")
def test_gpu_without_kernels_goes_to_a_delegate(umbrella):
    umbrella.register()
    assert umbrella.backends() == ["cpu"]
    umbrella.unregister()
    umbrella.register(BROLLY_DELEGATES=f"migraphx={umbrella.stand_in}")
    assert umbrella.backends() == ["migraphx"]
    assert umbrella.who_runs() == "MIGraphX"
