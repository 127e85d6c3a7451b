import pytest

from support.other_library import OtherLibrary


@pytest.fixture
def other(brolly):
    library = OtherLibrary(brolly.backend)
    yield library
    library.close()
