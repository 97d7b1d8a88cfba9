import pytest

from kassay.pretend import gpu


@pytest.fixture
def pretended():
    with gpu():
        yield


@pytest.fixture
def literal():
    with gpu(literal=True):
        yield
