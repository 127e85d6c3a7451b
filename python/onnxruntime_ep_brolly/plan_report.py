"""What the library made of a model, read from its trace."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Event = dict[str, Any]


def read_events(path: Path) -> list[Event]:
    """None are written unless brolly's own engine is asked about a node."""
    events = json.loads(path.read_text(encoding="utf-8")) if path.exists() else []
    return [event for event in events if "cat" in event]


def declined_nodes(events: Iterable[Event], op_types_left: Iterable[str]) -> list[dict[str, str]]:
    """ONNX Runtime may ask twice, and may have replaced a declined node by its function's body."""
    left = set(op_types_left)
    reasons = {e["args"]["node"]: e["name"] for e in events if e["cat"] == "declined"}
    return [
        {"node": node, "op_type": op_type, "reason": reason}
        for node, reason in reasons.items()
        if (op_type := node.partition(" node ")[0]) in left
    ]


def _add_event(part: dict[str, Any], event: Event) -> None:
    category, arguments = event["cat"], event["args"]
    if category in ("step", "host step"):
        step = {"step": arguments["step"], "primitive": event["name"], "nodes": [arguments["node"]]}
        part["steps"].append(step | {"on_host": category == "host step", "kernels": []})
    elif category == "fused" and "step" in arguments:
        part["steps"][arguments["step"] - 1]["nodes"].append(arguments["node"])
    elif category == "kernel":
        kernel = {"name": event["name"], "microseconds": event["dur"]}
        part["steps"][arguments["step"] - 1]["kernels"].append(kernel)
    elif category == "arena":
        arena = {"first_step": arguments["step"], "bytes": arguments["bytes"], "blocks": []}
        part["arenas"] = [a for a in part["arenas"] if a["first_step"] != arguments["step"]]
        part["arenas"].append(arena)
    elif category == "memory":
        block = {key: arguments[key] for key in ("step", "last_step", "offset", "bytes")}
        part["arenas"][-1]["blocks"].append(block | {"holds": event["name"]})


def fused_parts(events: Iterable[Event]) -> list[dict[str, Any]]:
    """For each node that ONNX Runtime has fused: its steps with their kernels, and its memory."""
    parts: dict[int, dict[str, Any]] = {}
    for event in events:
        number = event["args"].get("model")
        if event["cat"] == "model":
            parts[number] = {"weight_bytes": event["args"]["bytes"], "steps": [], "arenas": []}
        elif number in parts:
            _add_event(parts[number], event)
    for part in parts.values():
        for step in part["steps"]:
            step["nodes"] = list(dict.fromkeys(step["nodes"]))
    return list(parts.values())
