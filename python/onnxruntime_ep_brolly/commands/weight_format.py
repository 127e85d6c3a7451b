"""The format that the command line asks of the models that brolly writes."""

import argparse

from ..writer import Format


def weight_format(arguments: argparse.Namespace, for_gpu: bool) -> Format:
    if arguments.bits == 16 and arguments.dtype in ("float16", "bfloat16"):
        return Format(arguments.dtype, bits=None)
    usual, level = Format.usual(arguments.bits, for_gpu), arguments.accuracy_level
    if usual.bits is None:
        return usual
    return Format(
        arguments.dtype or usual.dtype,
        usual.bits,
        arguments.block,
        arguments.zero_points,
        accuracy_level=usual.accuracy_level if level is None else level,
        may_widen=usual.may_widen and not arguments.dtype,
    )
