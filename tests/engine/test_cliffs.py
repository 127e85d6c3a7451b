"""No large problem leaves a GPU idle, or gives one thread a share that grows with the problem.

The fake driver surveys each launch in place of running it: see docs/guide/testing.md.
"""

import pytest

from support.large_operators import FAMILIES, WITHOUT_LAUNCHES, claimed_operators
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


@pytest.mark.only_on("cpu")
def test_every_operator_is_surveyed():
    surveyed = {(case.domain, case.op_type) for family in FAMILIES for case in family()}
    assert claimed_operators() - WITHOUT_LAUNCHES == surveyed
