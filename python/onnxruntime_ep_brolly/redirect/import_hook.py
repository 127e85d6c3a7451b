"""Calls a function once a module has been imported, without importing it."""

import importlib.util
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Loader:
    """Stands in for the module's own loader until the module runs."""

    def __init__(self, loader: Any, action: Callable[[], None]) -> None:
        self._loader = loader
        self._action = action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action()


class _Finder:
    """It stays installed, since many libraries look a module up long before they import it."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name = name
        self._action = action
        self._thread = threading.local()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or name in sys.modules or getattr(self._thread, "is_asking", False):
            return None
        self._thread.is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._thread.is_asking = False
        if spec is None or spec.loader is None:
            return None
        spec.loader = _Loader(spec.loader, self._action)
        found: ModuleSpec = spec
        return found


def after_import(name: str, action: Callable[[], None]) -> None:
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Finder(name, action))
