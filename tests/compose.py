"""What `docker compose up` would start, as plain processes on loopback, from the Dockerfile and the compose file."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from urllib.request import Request, urlopen

import psutil

from tests.conftest import ROOT
from tests.environments import new_environment, output
from tests.project import wait_until

PROGRAMS = ROOT / "build/servers/bin"
_ALL_BUT_THE_EXTRA = r"(?!celery|dagster_celery|dagster_postgres|psycopg2|redis).*"
_given_out = set()


def free_port():
    """The kernel can offer one again that was given out and is not bound yet."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        if (port := free.getsockname()[1]) in _given_out:
            return free_port()
    _given_out.add(port)
    return str(port)


def services(*files, **variables):
    command = [PROGRAMS / "docker-compose", *(f"--file={name}" for name in files), "config", "--format", "json"]
    return json.loads(output(*command, cwd=ROOT, PASSWORD="secret", **variables))["services"]


def build_image(folder):
    """The `bin` of a new environment, after the pip commands of the image for CUDA on only the files that it gets."""
    (context := folder / "context").mkdir()
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        output("cp", "--archive", ROOT / name, context, cwd=ROOT)
    programs = new_environment(folder / "image", lent=_ALL_BUT_THE_EXTRA)
    for command in re.findall(r"pip install .*", (ROOT / "Dockerfile").read_text().partition("AS cuda")[2]):
        output("sh", "-c", command, cwd=context, PATH=f"{programs}{os.pathsep}{os.environ['PATH']}")
    shutil.rmtree(context)
    return programs


def kill(process):
    """With all that it has started, as when its machine is lost."""
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


@contextmanager
def postgres(port, service):
    user = "nobody" if os.geteuid() == 0 else None  # it refuses root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options, name = {"user": user, "cwd": folder}, service["environment"]["POSTGRES_USER"]
        subprocess.run([PROGRAMS / "initdb", "--no-sync", "--username", name, "data"], check=True, **options)
        where = ["-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder, "-F"]
        with subprocess.Popen([PROGRAMS / "postgres", *service["command"][1:], *where], **options) as server:
            try:
                create = [PROGRAMS / "createdb", "--host", "127.0.0.1", "--port", port, "--username", name, name]
                wait_until(lambda: not subprocess.run(create, capture_output=True).returncode, every=0.5)
                yield
            finally:
                server.send_signal(signal.SIGQUIT)


class Cluster(ExitStack):
    def __init__(self, folder, project):
        super().__init__()
        self._programs, self._home, self._project = build_image(folder), folder / "dagster", project
        self._ports = {name: free_port() for name in ("POSTGRES", "REDIS", "WEB")}
        addresses = {name: f"127.0.0.1:{port}" for name, port in self._ports.items()}
        self._services = services("compose.yaml", PROJECT=str(project), **addresses)
        self._home.mkdir()
        shutil.copy(ROOT / "examples/cluster/dagster.yaml", self._home)

    def up(self):
        self.enter_context(postgres(self._ports["POSTGRES"], self._services["postgres"]))
        self.start("redis", "--bind", "127.0.0.1", "--port", self._ports["REDIS"])
        self.start("webserver", "--host", "127.0.0.1", "--port", self._ports["WEB"])
        self.start("daemon")

    def start(self, name, *overrides):
        service, paths = self._services[name], {"/dagster": self._home, "/project": self._project}
        # Of the tests' path, only the toy encoder: tests/ is copied beside its entry point.
        environment = os.environ | {"PYTHONPATH": str(self._project / "site")}
        environment["PATH"] = os.pathsep.join([str(self._programs), str(PROGRAMS), os.environ["PATH"]])
        for variable, value in service.get("environment", {}).items():
            if value:
                environment[variable] = re.sub("^/[a-z]+", lambda found: str(paths[found[0]]), value)
        process = psutil.Popen([*service["command"], *overrides], cwd=self._home, env=environment)
        self.callback(kill, process)
        return process

    def ask(self, query, **variables):
        """Through the web server, as the UI does. The value of the query's one field, or None while it starts."""
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = Request(f"http://127.0.0.1:{self._ports['WEB']}/graphql", body, {"Content-Type": "application/json"})
        with suppress(OSError), urlopen(request) as response:
            [answer] = json.load(response)["data"].values()
            return answer
