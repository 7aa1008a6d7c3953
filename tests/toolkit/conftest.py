import pytest

from tests.toolkit import pets
from toolrig.common.environment import THROWAWAY


@pytest.fixture
def shelter():
    return pets.Shelter()


@pytest.fixture
def app(shelter):
    return pets.build(shelter)


@pytest.fixture
async def build(app):
    async with app.start(journal=THROWAWAY) as running:
        yield running
