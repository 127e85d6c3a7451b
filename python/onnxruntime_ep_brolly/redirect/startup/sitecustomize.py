"""Python runs this at start-up under `brolly exec`, which puts its folder on PYTHONPATH.

It may be any Python on the machine, with or without brolly installed.
"""

import importlib.util
import os
import sys

_PACKAGE = "onnxruntime_ep_brolly"
_OLDEST_PYTHON = (3, 11)
_FOLDER = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120


def _run(name: str, spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _redirect() -> None:
    if _PACKAGE not in sys.modules:
        source = os.path.normpath(f"{_FOLDER}/../../__init__.py")
        _run(_PACKAGE, importlib.util.spec_from_file_location(_PACKAGE, source))
    importlib.import_module(f"{_PACKAGE}.redirect").install()


def _run_the_one_that_this_hides() -> None:
    own = sys.modules.pop(__name__)
    try:
        _run(__name__, importlib.util.find_spec(__name__))
    finally:
        sys.modules.setdefault(__name__, own)


sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
if sys.version_info >= _OLDEST_PYTHON:
    _redirect()
_run_the_one_that_this_hides()
