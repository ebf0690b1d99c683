"""The Dagster instance that `run` writes to and `ui` shows."""

import os
import shutil
import socket
import sys
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote

from latentmill.config import VARIABLE, Config
from latentmill.errors import UsageError

_HERE = Path(__file__).parent
_LOOPBACK = "127.0.0.1"


def dagster_home(config: Config) -> Path:
    """DAGSTER_HOME, or else `.latentmill/` beside the configuration."""
    if given := os.environ.get("DAGSTER_HOME"):
        if not (home := Path(given).expanduser()).is_absolute() or not home.is_dir():
            raise UsageError(f"DAGSTER_HOME is {given!r}; it must be the absolute path of a folder, or unset")
        return home
    home = config.path.parent / ".latentmill"
    if "?" in str(home) or unquote(str(home)) != str(home):
        raise UsageError(
            f"Dagster's database cannot lie under a path with ? or %, as {home} is; "
            "rename that folder, or set DAGSTER_HOME to another"
        )
    home.mkdir(exist_ok=True)
    for name, text in {"dagster.yaml": (_HERE / "dagster.yaml").read_text(), ".gitignore": "*\n"}.items():
        if not (home / name).exists():
            (home / name).write_text(text)
    return home


def serve_ui(config: Config, port: int) -> NoReturn:
    """Become Dagster's web server and daemon, in a folder where no user's module can hide ours."""
    try:
        socket.create_server((_LOOPBACK, port)).close()
    except OSError as error:
        raise UsageError(f"port {port} cannot be used ({os.strerror(error.errno or 0)}); try another --port") from None
    if any(asset.settings.schedule for asset in config.assets):
        from orchestration.build import build_definitions

        build_definitions(config)  # only Dagster knows which times in cron there are
    home = dagster_home(config)
    folder = config.path.parent / ".latentmill" / "ui"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(_HERE / "workspace.yaml", folder / "workspace.yaml")
    os.chdir(folder)
    print(f"Starting Dagster at http://{_LOOPBACK}:{port}, which takes a few seconds. Ctrl-C stops it.", flush=True)
    # Dagster would have us use `dg dev`, which needs a project in its own layout.
    dagster = [sys.executable, "-W", "ignore:Function `dev_command`", "-m", "dagster"]
    command = [*dagster, "dev", "--host", _LOOPBACK, "--port", str(port), "--log-level", "warning"]
    os.execve(sys.executable, command, os.environ | {"DAGSTER_HOME": str(home), VARIABLE: str(config.path)})
