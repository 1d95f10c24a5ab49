"""Each feature that needs an extra says so in one way, with a command that does not name gdsio."""

import re
import shlex
import tomllib

from gdsio.errors import EXTRAS, needs_extra
from tests.outputs import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
DECLARED = PROJECT["optional-dependencies"]


def test_the_base_install_has_the_dependencies_of_0_1():
    names = [re.match(r"[\w-]+", each)[0] for each in PROJECT["dependencies"]]
    assert names == ["loky", "numpy", "pillow", "rich", "simplejpeg", "typer"]


def test_all_has_every_extra_but_those_that_depend_on_the_driver():
    others = DECLARED.keys() - {"all", "test", "cu12", "cu13", "nvdec"}
    assert sorted(DECLARED["all"]) == sorted(package for extra in others for package in DECLARED[extra])


def test_every_extra_s_command_installs_its_declared_packages():
    commands = {extra: shlex.split(needs_extra("it", extra).partition(": ")[2]) for extra in EXTRAS}
    assert commands == {
        extra: ["pip", "install", *DECLARED[extra]] for extra in DECLARED.keys() - {"all", "test"}
    }
