"""Fixtures that every test here can use."""

import os
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import pytest

# These assert too, and their failures should show values as a test's do.
pytest.register_assert_rewrite("formats", "processes", "upstream")


@pytest.fixture(autouse=True)
def cleared_environment(tmp_path: Path) -> Iterator[None]:
    """The SDKs look in the environment for keys, addresses and proxies. They find none."""
    with mock.patch.dict(os.environ, {"HOME": str(tmp_path)}, clear=True):
        yield
