"""The fixture of the tests of the target with a sync store."""

import pytest

from tests.support.crm import CrmSync


@pytest.fixture
def sync(cli):
    return CrmSync(cli)
