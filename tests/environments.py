"""Copies of the repository, and new Python environments for them."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.conftest import ROOT

TORCH = r"(torch|torchgen|functorch|triton|nvidia\w*|cuda\w*)(-.*)?"
EVERYTHING = r".*"
PACKAGES = ("orchestration", "assets", "resources", "encoders", "latentmill")


def output(*command, cwd, **variables):
    unaided = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MAKEFLAGS")}
    environment = unaided | {"PIP_COMPILE": "0"} | variables
    result = subprocess.run(
        command, cwd=cwd, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def copy_repository(folder):
    for name in output("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    return folder


def new_environment(folder, lent):
    """Its `bin`. The packages that match `lent` are links to ours, since unpacking them again takes minutes."""
    output(sys.executable, "-m", "venv", folder, cwd=ROOT)
    ours, [theirs] = Path(sysconfig.get_path("purelib")), folder.glob("lib/*/site-packages")
    own = r".*latentmill.*|(pip|setuptools)(-.*)?|pkg_resources|_?distutils.*|__pycache__"
    for entry in ours.iterdir():
        if re.fullmatch(lent, entry.name) and not re.fullmatch(own, entry.name):
            (theirs / entry.name).symlink_to(entry)
    for script in Path(sys.executable).parent.glob("dagster*") if (theirs / "dagster").exists() else ():
        Path(shutil.copy(script, folder / "bin")).write_text(f"#!{folder}/bin/python\n{script.read_text()}")
    return folder / "bin"
