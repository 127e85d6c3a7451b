"""The format that the command line asks of the models that brolly writes."""

import argparse

from ..writer import Format


def weight_format(arguments: argparse.Namespace, for_gpu: bool) -> Format:
    if arguments.bits == 16 and arguments.dtype == "bfloat16":
        return Format("bfloat16", bits=None)
    if arguments.bits > 8:
        return Format(f"float{arguments.bits}", bits=None)
    level = arguments.accuracy_level
    return Format(
        arguments.dtype or ("float16" if for_gpu else "float32"),
        arguments.bits,
        arguments.block,
        arguments.zero_points,
        accuracy_level=(0 if for_gpu else 4) if level is None else level,
    )
