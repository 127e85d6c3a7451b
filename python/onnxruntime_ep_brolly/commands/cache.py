"""`brolly cache`."""

import argparse
import json
from pathlib import Path
from typing import Any

from .. import conversions, hub
from ..errors import BrollyError
from .text import printable, size_text


def _describe(folder: Path, checkpoint: Path) -> dict[str, Any]:
    repository = hub.repository_of(checkpoint)
    return {
        "name": folder.name,
        "source": hub.name_of(repository) if repository else str(checkpoint),
        "source_exists": checkpoint.exists(),
        "format": conversions.format_of(folder),
        "bytes": sum(path.stat().st_size for path in folder.iterdir()),
    }


def _named(entries: list[dict[str, Any]], name: str) -> list[dict[str, Any]]:
    sources = (name, str(Path(name).resolve()))
    found = [entry for entry in entries if entry["name"] == name or entry["source"] in sources]
    if not found:
        raise BrollyError(f"there is no conversion named or made from {name!r}; see `brolly cache`")
    return found


def _line(entry: dict[str, Any]) -> str:
    gone = "" if entry["source_exists"] else " (gone)"
    return printable(f"{size_text(entry['bytes']):>10}  {entry['name']}  {entry['source']}{gone}")


def run(arguments: argparse.Namespace) -> int:
    conversions.remove_abandoned()
    root = conversions.cache_folder()
    entries = [_describe(*pair) for pair in conversions.list_conversions().items()]
    if arguments.remove:
        chosen = [entry for name in arguments.remove for entry in _named(entries, name)]
        entries = [entry for entry in entries if entry in chosen]
    removes = bool(arguments.remove or arguments.clear)
    for entry in entries if removes else ():
        conversions.remove_conversion(root / entry["name"])
    if arguments.json:
        report = {"folder": str(root), "removed" if removes else "conversions": entries}
        print(json.dumps(report, indent=2))
    else:
        total = size_text(sum(entry["bytes"] for entry in entries))
        print(
            *map(_line, entries), f"{total} {'removed from' if removes else 'in'} {root}", sep="\n"
        )
    return 0
