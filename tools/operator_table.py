#!/usr/bin/env python3
"""Writes the manual's table of operators from src/onnx/operators.inc; with --check, compares."""

import argparse
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "src/onnx/operators.inc"
MANUAL = ROOT / "docs/manual/operators.md"
ROW = re.compile(r'OPERATOR\("([\w.]*)", "(\w+)", (\d+), (\d+), .*?\)\s*// ([^|]+)(?:\| (.+))?')
TABLE = re.compile(r"(<!-- Written by tools/operator_table.*?-->\n).*?(<!-- End of)", re.S)
PREFIXES = {"": "", "com.microsoft": "ms."}


def table() -> str:
    rows = []
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1):
        if not line.startswith("OPERATOR("):
            continue
        if not (row := ROW.fullmatch(line)):
            sys.exit(f"{SOURCE}:{number}: end the row with `// TYPES` or `// TYPES | DECLINED`")
        domain, name, first, last, types, declined = row.groups("")
        versions = first if first == last else f"{first} to {last}"
        cells = [f"`{PREFIXES[domain]}{name}`", versions, types.strip(), declined]
        rows.append((domain, name, f"| {' | '.join(cells)} |\n"))
    heading = "| Operator | Versions | Types | Declined |\n|---|---|---|---|\n"
    return heading + "".join(text for _, _, text in sorted(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the table is out of date")
    arguments = parser.parse_args()
    old = MANUAL.read_text()
    new, places = TABLE.subn(lambda found: f"{found[1]}\n{table()}\n{found[2]}", old)
    if places != 1:
        sys.exit(f"{MANUAL} has lost the comments around its table")
    if not arguments.check:
        MANUAL.write_text(new)
    elif new != old:
        sys.exit(f"{MANUAL} is out of date; run tools/operator_table.py")


if __name__ == "__main__":
    main()
