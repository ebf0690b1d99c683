"""Timing a command, and the memory of all its processes together."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ENVIRONMENT = os.environ | {
    "PYTHONDONTWRITEBYTECODE": "",  # an installed package has its bytecode
    "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])),
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
LATENTMILL = [str(Path(sys.executable).with_name("latentmill"))]
DAGSTER = [sys.executable, "-m", "dagster", "asset", "materialize", "-m", "orchestration.definitions"]


@dataclass(frozen=True)
class Measured:
    seconds: float
    gigabytes: float  # the peak of the resident sizes summed over the process tree
    output: str

    def __str__(self):
        return f"{self.seconds:.{1 if self.seconds >= 1 else 2}f} s, {self.gigabytes:.2f} GB"


def measure(command, folder, variables=None):
    environment = ENVIRONMENT | (variables or {})
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, stdout=output, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                peak = max(peak, sum(p.memory_info().rss for p in [root, *root.children(recursive=True)]))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        seconds = time.perf_counter() - start
        output.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{errors.read()}")
        return Measured(seconds, peak / 1e9, output.read())


def print_table(header, rows):
    for line in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, line)) + " |", flush=True)
