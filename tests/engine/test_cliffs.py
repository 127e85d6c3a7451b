"""No large problem leaves a GPU idle, or gives one thread a share that grows with the problem.

The fake driver surveys each launch in place of running it: see docs/guide/testing.md.
"""

import numpy as np
import pytest

from support.large_operators import FAMILIES, WITHOUT_LAUNCHES, Blank, Case, claimed_operators
from support.provider import ORT_ERRORS
from support.survey import survey

PROCESSORS = 132
# A processor takes some 10 us over so many bytes, so a few blocks may do this much between them.
BYTES_OF_A_LONE_BLOCK = 512 << 10
ACCESSES_OF_A_THREAD = 4096


def cliff(launch):
    if launch.thread_accesses > ACCESSES_OF_A_THREAD:
        return f"a thread of {launch.kernel} makes over {ACCESSES_OF_A_THREAD} accesses"
    if launch.blocks < PROCESSORS // 2 and launch.block_bytes > BYTES_OF_A_LONE_BLOCK:
        return f"{launch.kernel} has {launch.blocks} blocks of {launch.block_bytes} bytes or more"
    return None


@pytest.mark.only_on("fake")
@pytest.mark.own_process(FAKE_GPU_MULTIPROCESSORS=str(PROCESSORS))
@pytest.mark.parametrize("family", FAMILIES)
def test_large_problems_fill_the_device(brolly, family, tmp_path, monkeypatch):
    report = tmp_path / "launches.txt"
    monkeypatch.setenv("FAKE_GPU_SURVEY", str(report))
    faults = []
    for case in family():
        try:
            model, blanks = case.build()
            session = brolly.open(model, fallback=False, optimised=False)
            launches = survey(brolly, session, blanks, report)
            reasons = {cliff(launch) for launch in launches} if launches else {"no launch"}
        except ORT_ERRORS as error:
            reasons = {str(error)}
        faults += [f"{case}: {reason}" for reason in reasons - {None}]
    assert not faults, "\n".join(["", *faults])


@pytest.mark.only_on("fake")
@pytest.mark.own_process(FAKE_GPU_MULTIPROCESSORS=str(PROCESSORS))
def test_convolutions_are_not_unfolded(brolly, tmp_path, monkeypatch):
    report = tmp_path / "launches.txt"
    monkeypatch.setenv("FAKE_GPU_SURVEY", str(report))

    def launches_of(op, image, weight, **attributes):
        case = Case(op, Blank(np.float16, *image), np.zeros(weight, np.float16), **attributes)
        model, blanks = case.build()
        launches = survey(
            brolly, brolly.open(model, fallback=False, optimised=False), blanks, report
        )
        return {launch.kernel: launch for launch in launches}

    assert "im2col" not in launches_of("Conv", (1, 16, 40, 50, 60), (24, 16, 3, 3, 3))
    depthwise = launches_of("Conv", (4, 72, 60, 50), (72, 1, 5, 5), group=72)
    assert "strips_depthwise_f16" in depthwise
    grouped = launches_of("ms/NhwcConv", (4, 60, 50, 96), (96, 3, 3, 4), group=24)
    assert next(iter(grouped)) == "strips_grouped_f16"
    # Sixteen taps of 64 channels land on each pixel's four outputs, and col2im reads only the sums.
    col2im = launches_of("ConvTranspose", (1, 32, 100, 120), (32, 64, 4, 4), strides=[2, 2])[
        "col2im"
    ]
    assert col2im.blocks * col2im.block_bytes < 3.5 * (202 * 242 * 64 * 2)


@pytest.mark.only_on("cpu")
def test_every_operator_is_surveyed():
    surveyed = {(case.domain, case.op_type) for family in FAMILIES for case in family()}
    assert claimed_operators() - WITHOUT_LAUNCHES == surveyed
