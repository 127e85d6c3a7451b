"""Options, markers and the `brolly` fixture for every pytest suite."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
pytest.register_assert_rewrite("support")

from support.provider import Provider  # noqa: E402

LIBRARY = Path(__file__).parent.parent / "python" / "onnxruntime_ep_brolly" / "libbrolly.so"
IN_OWN_PROCESS = "BROLLY_TEST_IN_OWN_PROCESS"


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=("cpu", "cuda", "hip"),
        default="cpu",
        help="the backend that must run the models",
    )
    parser.addoption("--library", default=str(LIBRARY), help="the libbrolly.so to test")


def pytest_configure(config):
    for marker in (
        "slow: too slow for CI; `make test-full` runs it",
        "only_on(*kinds): applies to these of cpu, cuda, hip, fake (GPU) and real (GPU)",
        "own_process(**variables): runs in a new process, with these environment variables",
    ):
        config.addinivalue_line("markers", marker)


def device_kinds(config):
    backend = config.getoption("--backend")
    if backend == "cpu":
        return {"cpu"}
    driver = Path(os.environ.get(f"BROLLY_{backend.upper()}_LIBRARY", "")).name
    return {backend, "fake" if "fake" in driver else "real"}


def pytest_collection_modifyitems(config, items):
    kinds = device_kinds(config)
    kept, dropped = [], []
    for item in items:
        applies = all(kinds & set(marker.args) for marker in item.iter_markers("only_on"))
        (kept if applies else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Drivers read their environment once, so a test that changes it needs a process."""
    marker = pyfuncitem.get_closest_marker("own_process")
    if marker is None or IN_OWN_PROCESS in os.environ:
        return None
    config = pyfuncitem.config
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", ""]
    command += [f"--backend={config.getoption('--backend')}"]
    command += [f"--library={Path(config.getoption('--library')).resolve()}"]
    command += [f"{pyfuncitem.path}::{pyfuncitem.name}"]
    environment = {**os.environ, **marker.kwargs, IN_OWN_PROCESS: "1"}
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=300, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return True


@pytest.fixture(scope="session")
def brolly(request):
    config = request.config
    library = Path(config.getoption("--library")).resolve()
    return Provider(library, config.getoption("--backend"), "fake" in device_kinds(config))
