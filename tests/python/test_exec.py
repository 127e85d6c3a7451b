"""`brolly exec` and `brolly.enable()`, on programs that know nothing of brolly."""

import signal
import sys
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import numpy as np
import pytest

import onnxruntime_ep_brolly
from support.graph import FOREIGN, Graph

on_gpu = pytest.mark.only_on("cuda", "hip")
on_cpu = pytest.mark.only_on("cpu")

PRELUDE = """
import numpy as np, onnxruntime as ort
x = np.arange(8, dtype=np.float32).reshape(1, 8)
def check(session):
    assert (session.run(None, {"x": x})[0] == -x).all()
def runs():
    import onnxruntime_ep_brolly
    return onnxruntime_ep_brolly.counter("runs.BACKEND")
"""


@pytest.fixture(autouse=True)
def models(tmp_path):
    for name, is_mixed in (("model", False), ("mixed", True)):
        graph = Graph()
        x = graph.input(graph.random(1, 8), name="x")
        graph.node("MatMul", x, -np.eye(8, dtype=np.float32))
        graph.nodes[-1].output[0] = "y"
        outputs = ["y", graph.node(FOREIGN, "y")] if is_mixed else ["y"]
        (tmp_path / f"{name}.onnx").write_bytes(graph.model(*outputs).SerializeToString())


@pytest.fixture
def finish(spawn, tmp_path):
    def run(*arguments, code=0, **variables):
        process = spawn(*arguments, cwd=tmp_path, variables=variables)
        out, err = process.communicate(timeout=200)
        assert process.returncode == code, out + err
        return SimpleNamespace(out=out, lines=err.splitlines())

    return run


@pytest.fixture
def write_program(brolly, tmp_path):
    def write(text, before=""):
        source = before + PRELUDE.replace("BACKEND", brolly.backend) + dedent(text)
        (tmp_path / "app.py").write_text(source)
        return "app.py"

    return write


@pytest.fixture
def execute(brolly, finish, write_program):
    def run(text, *options, **keywords):
        device = ["--device", "cpu"] if brolly.backend == "cpu" else []
        command = ["-m", "onnxruntime_ep_brolly", "exec", *device, *options, "--"]
        return finish(*command, sys.executable, write_program(text), **keywords)

    return run


def test_every_session_runs_on_brolly_and_says_so(execute, brolly):
    result = execute("""
        from onnxruntime import InferenceSession
        class Subclass(InferenceSession):
            pass
        shared = ort.SessionOptions()
        check(InferenceSession("model.onnx"))
        check(Subclass("model.onnx", shared, ["CPUExecutionProvider"]))
        contents = open("model.onnx", "rb").read()
        check(InferenceSession(contents, shared, ["OpenVINOExecutionProvider"]))
        session = InferenceSession("mixed.onnx", sess_options=shared)
        session.set_providers(["CPUExecutionProvider"])
        check(session)
        assert runs() == 4 and shared.log_severity_level == ort.SessionOptions().log_severity_level
    """)
    names = ["model.onnx", "model.onnx", "a model in memory", "mixed.onnx", "mixed.onnx"]
    counts = ["0 of 1"] * 3 + ["1 of 2"] * 2
    place = f"{brolly.devices[0].ep_metadata['name']} ({brolly.backend}:0)"
    assert result.lines == [
        f"brolly: {name} runs on {place}, with {count} nodes left to the CPU"
        for name, count in zip(names, counts, strict=True)
    ]


def test_quiet_and_strict(execute):
    program = 'check(ort.InferenceSession("mixed.onnx")); assert runs() == 1'
    assert execute(program, "--quiet").lines == []
    assert FOREIGN in execute(program, "--strict", code=1).lines[-1]


@on_gpu
def test_a_program_finds_the_provider_that_it_was_written_for(execute):
    execute(
        """
        assert ort.get_device() == "GPU"
        ort.preload_dlls()
        for name, options in {
            "CUDA": {"device_id": 0, "cudnn_conv_algo_search": "HEURISTIC", "enable_cuda_graph": 1},
            "ROCM": {"tunable_op_enable": True, "gpu_mem_limit": 2**64 - 1},
            "MIGraphX": {"migraphx_fp16_enable": False},
            "Dml": {"performance_preference": "high_performance"},
            "Tensorrt": {"trt_fp16_enable": True, "trt_engine_cache_enable": True},
        }.items():
            name += "ExecutionProvider"
            assert name in ort.get_available_providers()
            session = ort.InferenceSession("model.onnx", None, [name], [options])
            assert session.get_providers() == [name, "CPUExecutionProvider"]
            assert session.get_provider_options()[name]["device_id"] == "0"
            check(session)
        check(ort.InferenceSession("model.onnx", providers=ort.get_available_providers()))
        assert runs() == 6
    """,
        "--strict",
    )


@on_gpu
@pytest.mark.parametrize("chosen", [[], ["--precision", "exact"]])
def test_16_bit_switches_choose_the_precision(execute, chosen):
    """Each type rounds 1 + 1/3 in its own way. The user's own choice overrules the program."""
    program = """
        import os
        os.environ["ORT_MIGRAPHX_FP16_ENABLE"] = "1"
        x += np.float32(1 / 3)
        for names, options, rounded in [
            (["Tensorrt", "CUDA"], {"trt_fp16_enable": True}, 1.3330078125),
            (["Tensorrt"], {"trt_bf16_enable": "1"}, 1.3359375),
            (["Tensorrt"], {}, x[0, 1]),
            (["CUDA", "Tensorrt"], {"trt_fp16_enable": True}, x[0, 1]),
            (["MIGraphX"], {}, 1.3330078125),
            (["MIGraphX"], {"migraphx_fp16_enable": False}, x[0, 1]),
        ]:
            providers = [(f"{name}ExecutionProvider", options) for name in names]
            (y,) = ort.InferenceSession("model.onnx", providers=providers).run(None, {"x": x})
            expected = x[0, 1] if "BROLLY_PRECISION" in os.environ else rounded
            assert y[0, 1] == -expected, (providers, y)
    """
    execute(program, "--strict", *chosen)


@on_gpu
def test_gpu_mem_limit_caps_the_session(execute):
    program = """
        providers = [("CUDAExecutionProvider", {"gpu_mem_limit": 64})]
        check(ort.InferenceSession("model.onnx", providers=providers))
    """
    assert "memory_limit" in execute(program, "--strict", code=1).lines[-1]


@pytest.mark.only_on("fake")
def test_cuda_values_and_bindings_on_each_device(execute):
    result = execute(
        """
        for number in (0, 1):
            value = ort.OrtValue.ortvalue_from_numpy(0 * x, "cuda", number)
            y = ort.OrtValue.ortvalue_from_shape_and_type([1, 8], np.float32, "cuda", number)
            assert value.device_name() == "cuda"
            providers = [("CUDAExecutionProvider", {"device_id": number})]
            session = ort.InferenceSession("model.onnx", providers=providers)
            value.update_inplace(x)
            binding = session.io_binding()
            binding.bind_input("x", "cuda", number, np.float32, [1, 8], value.data_ptr())
            binding.bind_output("y", "cuda", number, np.float32, [1, 8], y.data_ptr())
            session.run_with_iobinding(binding)
            assert (y.numpy() == -x).all()
            binding.bind_ortvalue_input("x", y)
            binding.bind_output(name="y", device_type="cuda", device_id=number)
            session.run_with_iobinding(binding)
            assert binding.get_outputs()[0].device_name() == "cuda"
            assert (binding.copy_outputs_to_cpu()[0] == x).all()
        assert runs() == 4
    """,
        FAKE_GPU_COUNT="2",
    )
    assert [":0)" in result.lines[0], ":1)" in result.lines[1]] == [True, True]


@pytest.mark.only_on("hip")
@pytest.mark.only_on("fake")
def test_device_zero_is_the_card_unless_the_user_names_another(execute):
    program = """
        providers = [("CUDAExecutionProvider", {"device_id": 0})]
        session = ort.InferenceSession("model.onnx", providers=providers)
        value = ort.OrtValue.ortvalue_from_numpy(x, "cuda")
        assert (session.run(None, {"x": value})[0] == -x).all()
    """
    chips = {"FAKE_GPU_ARCH": "gfx1151,gfx942"}
    assert "gfx942 (hip:1)" in execute(program, **chips).lines[0]
    assert "gfx1151 (hip:0)" in execute(program, "--device", "hip:0", **chips).lines[0]


def test_workers_and_children_follow(execute):
    result = execute("""
        import multiprocessing, subprocess, sys
        def work():
            check(ort.InferenceSession("model.onnx"))
            assert runs() == 1
        if sys.argv[1:]:
            work()
        elif __name__ == "__main__":
            ort.get_available_providers(), ort.get_device()
            for method in ("fork", "spawn"):
                worker = multiprocessing.get_context(method).Process(target=work)
                worker.start()
                worker.join()
                assert worker.exitcode == 0
            subprocess.run(f"{sys.executable} app.py child", shell=True, check=True)
    """)
    assert ["runs on" in line for line in result.lines] == [True] * 3


@on_gpu
def test_a_fork_after_the_first_session_falls_back(execute):
    result = execute("""
        import multiprocessing
        session = ort.InferenceSession("model.onnx")
        def work():
            check(session)
            check(ort.InferenceSession("model.onnx"))
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
        check(session)
        assert (worker.exitcode, runs()) == (0, 1)
    """)
    said = [line for line in result.lines if line.startswith("brolly: ")]
    assert ["without brolly" in line and "spawn" in line for line in said] == [False, True, True]


def test_saving_an_optimised_model_and_a_bad_file(execute):
    result = execute("""
        options = ort.SessionOptions()
        options.optimized_model_filepath = "saved.onnx"
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        check(ort.InferenceSession("model.onnx", options, ["CUDAExecutionProvider"]))
        assert runs() == 0
        check(ort.InferenceSession("saved.onnx"))
        assert runs() == 1
        try:
            ort.InferenceSession("absent.onnx")
        except ort.capi.onnxruntime_pybind11_state.NoSuchFile:
            print("as usual")
    """)
    assert (result.out, len(result.lines)) == ("as usual\n", 2)
    assert result.lines[0] == "brolly: model.onnx runs without brolly: it saves an optimised model"


def test_a_program_that_registers_brolly_itself(execute):
    execute("""
        import onnxruntime_ep_brolly as brolly
        check(ort.InferenceSession("model.onnx"))
        ort.register_execution_provider_library(brolly.get_ep_name(), brolly.get_library_path())
        options = ort.SessionOptions()
        options.add_provider_for_devices(brolly.register()[:1], {"strict": "1"})
        check(ort.InferenceSession("model.onnx", options))
        for open_mixed in (
            lambda: ort.InferenceSession("mixed.onnx", options),
            lambda: brolly.session("mixed.onnx", strict=True),
        ):
            try:
                open_mixed()
            except Exception as error:
                assert "strict" in str(error)
            else:
                raise SystemExit("the program's own option was lost")
    """)


def test_enable(finish, write_program, brolly):
    device = "'cpu'" if brolly.backend == "cpu" else ""
    program = write_program(f"""
        import subprocess, sys
        from onnxruntime import InferenceSession
        if not sys.argv[1:]:
            import onnxruntime_ep_brolly as brolly
            assert brolly.enable({device}) and brolly.enable()
            subprocess.run([sys.executable, "app.py", "child"], check=True)
        check(InferenceSession("model.onnx"))
        assert runs() == 1
    """)
    assert len(finish(program).lines) == 2


@on_cpu
def test_with_no_gpu_nothing_changes(finish, write_program):
    program = write_program("""
        import os, subprocess, sys
        check(ort.InferenceSession("model.onnx"))
        assert ort.get_device() == "CPU" and "onnxruntime_ep_brolly" not in sys.modules
        print(sorted(item for item in os.environ.items() if item[0] != "_"))
    """)
    command = ["-m", "onnxruntime_ep_brolly", "exec"]
    result = finish(*command, sys.executable, program)
    assert result.out == finish(program).out
    assert ["no usable GPU" in line for line in result.lines] == [True]
    assert "no usable GPU" in finish(*command, "--strict", "true", code=1).lines[0]
    assert "hip is not available" in finish(*command, "--device=hip", "true", code=1).lines[0]


@on_cpu
def test_the_users_own_sitecustomize_still_runs(execute, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "sitecustomize.py").write_text("import onnxruntime\nMARK = 7")
    package = Path(onnxruntime_ep_brolly.__file__).parents[1]
    execute(
        """
        import sitecustomize
        check(ort.InferenceSession("model.onnx"))
        assert (sitecustomize.MARK, runs()) == (7, 1)
    """,
        PYTHONPATH=f"{package}:{tmp_path / 'own'}",
    )


@on_cpu
def test_arguments_exit_codes_and_signals_pass_through(finish):
    command = ["-m", "onnxruntime_ep_brolly", "exec", "--device", "cpu"]
    words = ["--quiet", "--", "two words", "-h"]
    assert finish(*command, "printf", "%s|", *words).out == "--quiet|--|two words|-h|"
    finish(*command, "--", "sh", "-c", "exit 42", code=42)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGPIPE):
        finish(*command, "--", "sh", "-c", f"kill -{int(number)} $$", code=-number)
    assert "cannot run 'absent'" in finish(*command, "absent", code=127).lines[0]
    finish(*command, "./model.onnx", code=126)
    assert "name a program" in finish(*command, "--", code=2).lines[-1]
