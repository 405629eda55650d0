"""Fixtures that every test here can use."""

import os
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import pytest

# These assert too, and their failures should show values as a test's do.
pytest.register_assert_rewrite("agents", "formats", "processes", "upstream")

from conversation import Format  # noqa: E402
from formats import FORMATS  # noqa: E402
from upstream import Upstream, serving  # noqa: E402


@pytest.fixture(params=FORMATS, ids=lambda wire: f"to_{wire.name}")
def wire(request: pytest.FixtureRequest) -> Format:
    """The provider's format."""
    assert isinstance(request.param, Format)
    return request.param


@pytest.fixture
def upstream(wire: Format) -> Iterator[Upstream]:
    with serving(wire) as upstream:
        yield upstream


@pytest.fixture(autouse=True)
def cleared_environment(tmp_path: Path) -> Iterator[None]:
    """The SDKs look in the environment for keys, addresses and proxies. They find none."""
    with mock.patch.dict(os.environ, {"HOME": str(tmp_path)}, clear=True):
        yield
