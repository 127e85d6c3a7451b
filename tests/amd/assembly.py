"""Kernels and their loops, read from the AMD assembly that clang writes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

WIDE_LOAD = r"global_load_(dwordx4|b128)"
DOT = r"v_(dual_)?dot\d"
MATRIX = r"v_(mfma|wmma)_"
# RDNA's dual instructions count as two.
VECTOR = r"v_(?!mfma|wmma)"
SHARED_LOAD = r"ds_(read|load)"
BRANCH = r"s_c?branch"
BARRIER = r"s_barrier(\s|_wait)"
# For every global load that is in flight.
FULL_WAIT = r"s_waitcnt.*vmcnt\(0\)|s_wait_loadcnt 0x0\b|s_wait_loadcnt_dscnt 0x[0-9a-f]{1,2}\b"

# What uncommon_path() leaves in the code.
UNCOMMON = "; uncommon path"


@dataclass
class Code:
    text: str

    def count(self, instruction: str) -> int:
        # RDNA writes two instructions that issue together on one line, around "::".
        return len(re.findall(rf"(^|::)\s+({instruction})", self.text, re.MULTILINE))


@dataclass
class Block:
    name: str
    text: str
    successors: list[str]


def read_blocks(text: str) -> dict[str, Block]:
    _, *parts = re.split(r"^(?:\.LBB\d+_|; %bb\.)(\d+):", text, flags=re.MULTILINE)
    names, texts = parts[::2], parts[1::2]
    blocks = {}
    for name, own, following in zip(names, texts, [*names[1:], None], strict=True):
        successors = re.findall(r"s_c?branch\w* \.LBB\d+_(\d+)", own)
        if following and not re.search(r"s_branch|s_endpgm", own):
            successors.append(following)
        blocks[name] = Block(name, own, successors)
    return blocks


def reachable(start: str, edges: dict[str, list[str]]) -> set[str]:
    found: set[str] = set()
    pending = list(edges.get(start, []))
    while pending:
        name = pending.pop()
        if name in edges and name not in found:
            found.add(name)
            pending += edges[name]
    return found


def common_turn(header: str, blocks: dict[str, Block]) -> Code:
    """Every block that a turn of the loop can pass without taking an uncommon path."""
    named = re.compile(rf"Header=BB\d+_{header}\b")
    members = [b for b in blocks.values() if b.name == header or named.search(b.text)]
    forward = {b.name: b.successors for b in members if UNCOMMON not in b.text}
    backward = {name: [b for b, after in forward.items() if name in after] for name in forward}
    turn = reachable(header, forward) & reachable(header, backward)
    return Code("".join(b.text for b in members if b.name in turn))


@dataclass
class Kernel(Code):
    name: str
    info: str

    def figure(self, label: str) -> int:
        found = re.search(rf"^; {label}: (\d+)", self.info, re.MULTILINE)
        if not found:
            raise ValueError(f"the assembly of {self.name} does not state its {label}")
        return int(found[1])

    @property
    def registers(self) -> int:
        return self.figure("TotalNumVgprs" if "TotalNumVgprs" in self.info else "NumVgprs")

    @cached_property
    def loops(self) -> list[Code]:
        """A turn of each loop, less the loops within it."""
        blocks = read_blocks(self.text)
        return [common_turn(b.name, blocks) for b in blocks.values() if "Loop Header" in b.text]

    def hot_loops(self, work: str) -> list[Code]:
        """Those that hold the most of that instruction: one for each form of the operands."""
        most = max((loop.count(work) for loop in self.loops), default=0)
        return [loop for loop in self.loops if most and loop.count(work) == most]


def read_kernels(assembly: str) -> Iterator[Kernel]:
    for name in re.findall(r"\.amdhsa_kernel (\w+)", assembly):
        start = assembly.index(f"\n{name}:")
        middle = assembly.index("; Kernel info:", start)
        end = assembly.index("; COMPUTE_PGM_RSRC2", middle)
        yield Kernel(assembly[start:middle], name, assembly[middle:end])
