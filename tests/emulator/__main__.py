"""`python -m tests.emulator ARGS` is `gdsio ARGS` on the emulated GPU."""

import pytest

from gdsio_cli.main import run
from tests.emulator import install

install(pytest.MonkeyPatch())
run()
