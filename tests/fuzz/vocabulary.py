"""Writes the words that node_fuzz builds nodes from, so that a new operator needs no entry here.

Attributes come from ONNX Runtime's schemas of the operators in the table, and strings from the
source of the lowering functions.
"""

import re
import sys
from pathlib import Path

from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

LOWERING = Path(__file__).parents[2] / "src" / "onnx"
KINDS = {"INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS", "TENSOR", "GRAPH"}


def rows():
    table = (LOWERING / "operators.inc").read_text()
    operators = set(re.findall(r'^OPERATOR\("(.*?)", "(\w+)"', table, re.MULTILINE))
    names = set()
    for schema in get_all_operator_schema():
        if (schema.domain, schema.name) in operators:
            for name, attribute in schema.attributes.items():
                kind = attribute.type.name if attribute.type.name in KINDS else "OTHER"
                names.add(name)
                yield f'ATTRIBUTE("{schema.name}", "{name}", {kind})'
    for source in LOWERING.glob("*.c"):
        for word in set(re.findall(r'"([A-Za-z_]\w*)"', source.read_text())) - names:
            yield f'WORD("{word}")'


Path(sys.argv[1]).write_text("\n".join(sorted(set(rows()))) + "\n")
