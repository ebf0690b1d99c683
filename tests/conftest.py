import os
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference media are not beside this checkout")

os.environ |= {"DAGSTER_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))  # for workers
for variable in ["DAGSTER_HOME", "LATENTMILL_CONFIG", *(name for name in os.environ if name.startswith("AWS_"))]:
    os.environ.pop(variable, None)
# No test can reach a real bucket, or use real credentials.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_ACCESS_KEY_ID": "latentmill",
    "AWS_SECRET_ACCESS_KEY": "latentmill",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Weight hashes go to a cache of the tests' own. Downloaded models stay where they are."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(home / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def _idle_workers():
    yield (idle := defaultdict(list))
    for worker in chain(*idle.values()):
        worker.close()


@pytest.fixture
def warm_workers(_idle_workers, monkeypatch):
    """A run's workers outlive it, and serve the next. Their imports would take most of the tests' time."""
    from latentmill.errors import Crash
    from latentmill.worker import Worker

    class Borrowed:
        def __init__(self, name, patience, *args, **options):
            self.idle, self.calls, self.closed = _idle_workers[name], [], False
            self.worker = self.idle.pop() if self.idle else Worker(name, 600, *args, **options)
            self.is_running = self.worker.is_running

        def call(self, *args):
            self.calls.append(args)
            try:
                if self.closed:
                    raise Crash("it was stopped")
                return self.worker.call(*args)
            finally:
                self.calls.pop()

        def close(self):
            if not self.closed:
                self.closed = True
                self.idle.append(self.worker) if self.is_running() and not self.calls else self.worker.close()

    for module in ("devices", "preparers"):
        monkeypatch.setattr(f"latentmill.{module}.Worker", Borrowed)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from tests.stock import write_checkpoint

    return write_checkpoint(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def project(tmp_path, tiny):
    from tests.project import Project

    return Project(tmp_path, tiny)


@pytest.fixture
def toy(project, monkeypatch):
    """A project whose encoder is the toy."""
    from tests.toy import use_toy

    use_toy(project, monkeypatch)
    return project


@pytest.fixture(scope="session")
def _servers(tmp_path_factory):
    from tests.s3 import SERVERS

    with ExitStack() as running:
        yield cache(lambda kind: running.enter_context(SERVERS[kind](tmp_path_factory.mktemp(kind))))


@pytest.fixture
def _new_bucket(_servers, monkeypatch):
    from latentmill.s3 import client
    from tests.s3 import Bucket

    def make(kind):
        bucket = stack.enter_context(Bucket.on(_servers(kind)))
        monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.endpoint)
        monkeypatch.setattr(client, "FIRST_WAIT", 0.001)
        stack.callback(client._connect.cache_clear)
        return bucket

    with ExitStack() as stack:
        yield make


@pytest.fixture(params=["moto", pytest.param("minio", marks=pytest.mark.slow)])
def bucket(request, _new_bucket):
    """An empty one. The product reaches it through a proxy that counts requests and can fail them."""
    return _new_bucket(request.param)


@pytest.fixture(params=["folder", "moto", pytest.param("minio", marks=pytest.mark.slow)])
def anywhere(request, project, _new_bucket):
    """Puts the project's store in each kind of storage, and gives the bucket, if any."""
    if request.param != "folder":
        project.config["store"] = (bucket := _new_bucket(request.param)).url("the store")
        return bucket


@pytest.fixture(scope="session")
def gemma(tmp_path_factory):
    from tests.stock_shadow import write_model

    return write_model(tmp_path_factory.mktemp("gemma"))


@pytest.fixture
def codes(project, gemma):
    """A project whose encoder is SHADOW."""
    project.options.clear()
    project.options.update(type="shadow", model=str(gemma), eye="base", table="random")
    return project


@pytest.fixture(params=["oneDNN", "Strassen", "torch"])
def each_kernel(request, monkeypatch):
    import torch

    from encoders import kernels, strassen

    if request.param == "oneDNN" and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("those kernels are for x86")
    monkeypatch.setattr(kernels, "_onednn_is_faster", lambda: request.param == "oneDNN")
    monkeypatch.setattr(kernels, "_strassen_is_faster", lambda: request.param == "Strassen")
    monkeypatch.setattr(strassen, "SMALLEST", 2000)
    # Small blocks, so that a tiny model has several, the last one partial.
    monkeypatch.setattr(kernels.OneDnnKernels, "mlp_tokens", 12)
    monkeypatch.setattr(kernels.OneDnnKernels, "_queries", 12)


@pytest.fixture(scope="session")
def tiny_h3(tmp_path_factory):
    from tests.make_tiny_h3 import write_pipeline

    write_pipeline(folder := tmp_path_factory.mktemp("h3"))
    return folder


@pytest.fixture
def h3(project, tiny_h3):
    """A project whose encoder is MiniMax-H3, with a canvas of 96×64."""
    project.options.clear()
    project.options.update(type="minimax_h3", model=str(tiny_h3))
    return project
