"""Public test files that are not part of the project. Tests skip when they are absent."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("GDSIO_TEST_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


def public_data(name):
    """The file or folder `name` of the public test data."""
    path = ROOT / name
    if not path.exists():
        pytest.skip(f"no public test data at {path}; set GDSIO_TEST_DATA")
    return path
