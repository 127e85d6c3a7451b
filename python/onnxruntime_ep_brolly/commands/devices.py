"""`brolly devices`."""

import argparse
import json
from typing import Any

from ..library import describe_devices


def describe(found: dict[str, Any]) -> str:
    chips = ", ".join(found["built_for"]) or "no GPU"
    lines = [f"brolly {found['version']}, built for {chips}"]
    for device in found["devices"]:
        label = f"{device['backend']}:{device['device_id']}"
        memory = f"{device['memory_bytes'] / 2**30:.1f} GiB"
        problem = "" if device["usable"] else f"; not usable: {device['reason']}"
        lines.append(f"{label:7} {device['name']}, {device['architecture']}, {memory}{problem}")
    for backend in found["backends"]:
        if "library" in backend:
            lines.append(f"{backend['name']:7} uses {backend['library']}")
        if not backend["available"]:
            lines.append(f"{backend['name']:7} not available: {backend['reason']}")
    return "\n".join(lines)


def run(arguments: argparse.Namespace) -> int:
    found = describe_devices()
    print(json.dumps(found, indent=2) if arguments.json else describe(found))
    return 0
