"""Reads the small text files of a model folder, however an editor has saved them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .errors import BrollyError

# The largest real configuration files, shard indexes, have a few megabytes.
MAX_FILE_BYTES = 256 << 20


def decode_text(data: bytes, origin: str) -> str:
    """Text from UTF-8, 16 or 32, without a byte order mark and with Unix line ends."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise BrollyError(f"{origin} is not Unicode text; save it as UTF-8") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BrollyError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB")
        return decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise BrollyError(f"cannot read {path}: {error.strerror}") from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise BrollyError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise BrollyError(f"{path} must hold a JSON object")
    return value


def read_optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


class Settings:
    """A JSON object whose fields are checked as they are read. A null field counts as absent."""

    def __init__(self, values: dict[str, Any], origin: str) -> None:
        self._values = values
        self._origin = origin

    @classmethod
    def read(cls, path: Path, *, optional: bool = False) -> "Settings":
        return cls(read_optional_json(path) if optional else read_json(path), str(path))

    def __contains__(self, key: str) -> bool:
        return self._values.get(key) is not None

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._values if key in self)

    def __bool__(self) -> bool:
        return bool(self._values)

    def with_defaults(self, defaults: dict[str, Any]) -> "Settings":
        """They fill in for fields that are absent, but not for null ones."""
        return Settings(defaults | self._values, self._origin)

    def with_changes(self, changes: dict[str, Any]) -> "Settings":
        return Settings(self._values | changes, self._origin)

    def unchecked(self, key: str) -> Any:
        return self._values.get(key)

    def error(self, problem: str) -> BrollyError:
        return BrollyError(f"{self._origin}: {problem}")

    def _get(self, key: str, default: object, kinds: tuple[type, ...], expected: str) -> Any:
        value = self._values[key] if key in self else default
        if value is None:
            raise self.error(f"{key} is missing")
        if type(value) not in kinds:
            raise self.error(f"{key} must be {expected}, not {json.dumps(value, default=repr):.60}")
        return value

    def number(
        self, key: str, default: float | None = None, limit: float = 1e30, *, least: float = 1e-30
    ) -> float:
        value = self._get(key, default, (int, float), "a number")
        if not least <= value <= limit:
            raise self.error(f"{key} must be from {least} to {limit}, not {value!s:.60}")
        return float(value)

    def count(
        self, key: str, default: int | None = None, limit: int = 1 << 24, *, least: int = 1
    ) -> int:
        value = self.number(key, default, limit, least=least)
        if not value.is_integer():
            raise self.error(f"{key} must be a whole number, not {value}")
        return int(value)

    def integer(self, key: str) -> int:
        return int(self._get(key, None, (int,), "a whole number"))

    def flag(self, key: str, *, default: bool = False) -> bool:
        return bool(self._get(key, default, (bool,), "true or false"))

    def text(self, key: str, default: str | None = None) -> str:
        return str(self._get(key, default, (str,), "a string"))

    def section(self, key: str) -> "Settings":
        return Settings(self._get(key, {}, (dict,), "an object"), f"{self._origin}, {key}")

    def entries(self, key: str) -> list[Any]:
        return list(self._get(key, [], (list, tuple), "a list"))

    def each(self, key: str) -> "list[Settings]":
        """For each entry of a list, settings that hold just that entry under `key`."""
        return [Settings({key: entry}, self._origin) for entry in self.entries(key)]

    def token_ids(self, key: str) -> list[int]:
        """A field that holds one id, a list of them or nothing."""
        expected = "a token id or a list of them"
        value = self._get(key, [], (int, float, list), expected)
        ids = value if isinstance(value, list) else [value]
        for token in ids:
            if type(token) not in (int, float) or token % 1 != 0:
                raise self.error(f"{key} must be {expected}, not {json.dumps(token):.60}")
        return [int(token) for token in ids]
