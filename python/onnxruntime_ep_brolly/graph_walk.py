"""Walks an ONNX graph through its branches and loop bodies, and counts where its nodes run."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

    from .model_facts import ModelFacts

_CONTROL_FLOW = ("If", "Loop", "Scan")


def inner_nodes(node: "NodeProto") -> Iterator["NodeProto"]:
    for attribute in node.attribute:
        yield from all_nodes(attribute.g)


def all_nodes(graph: "GraphProto") -> Iterator["NodeProto"]:
    for node in graph.node:
        yield node
        yield from inner_nodes(node)


def values_read(node: "NodeProto") -> set[str]:
    """With those that its subgraphs read, whether they are the enclosing graph's or their own."""
    nodes = [node, *inner_nodes(node)]
    results = {out.name for n in nodes for attribute in n.attribute for out in attribute.g.output}
    return (results | {name for n in nodes for name in n.input}) - {""}


def count_nodes(session: Any, facts: "ModelFacts") -> tuple[Counter[str], Counter[str]]:
    """Each operator's count on brolly and on the CPU provider, for an inspected session."""
    ours: Counter[str] = Counter()
    others: Counter[str] = Counter()
    taken_whole = []
    for part in session.get_provider_graph_assignment_info():
        is_ours = part.ep_name != "CPUExecutionProvider"
        for node in part.get_nodes():
            (ours if is_ours else others)[node.op_type] += 1
            if is_ours and node.op_type in _CONTROL_FLOW:
                taken_whole.append((node.op_type, node.name))
    if not taken_whole:
        return ours, others
    # ONNX Runtime lists nothing inside control flow that is taken whole, so the file must tell.
    # Among nodes that have no names, the likeliest hold no operator that was left to the CPU.
    candidates = [node for node in all_nodes(facts.graph) if node.op_type in _CONTROL_FLOW]
    candidates.sort(key=lambda node: any(inner.op_type in others for inner in inner_nodes(node)))
    counted: set[str] = set()
    for node in candidates:
        if (node.op_type, node.name) in taken_whole and counted.isdisjoint(node.output):
            taken_whole.remove((node.op_type, node.name))
            inside = [inner for inner in inner_nodes(node) if inner.op_type != "Constant"]
            ours.update(inner.op_type for inner in inside)
            counted.update(name for inner in inside for name in inner.output if name)
    return ours, others
