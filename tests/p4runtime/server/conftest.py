from contextlib import closing

import pytest

from tests.p4runtime.server.harness import ENTITIES, SWITCHES, controlling


@pytest.fixture(params=SWITCHES)
def bare(request):
    """A controller of a new switch with no program."""
    with closing(request.param()) as switch, controlling(switch) as controller:
        yield controller


@pytest.fixture
def p4(bare):
    """A controller of a new switch that runs entities.p4."""
    bare.load(ENTITIES)
    return bare
