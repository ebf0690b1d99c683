"""Progress as lines in a run's log."""

import logging
import time

import dagster as dg

from latentmill.progress import Progress


class LogProgress(Progress):
    def __init__(self, log: logging.Logger) -> None:
        self._log, self._logged = log, time.monotonic()

    def say(self, text: str) -> None:
        self._log.info(text)

    def show(self, label: str, done: int, total: int) -> None:
        if time.monotonic() > self._logged + 60:
            self._logged = time.monotonic()
            self._log.info(f"{label}: {done} of about {total}")


class ProgressResource(dg.ConfigurableResource[Progress]):
    """Writes progress to the run's log, once a minute."""

    def create_resource(self, context: dg.InitResourceContext) -> Progress:
        return LogProgress(context.log or dg.get_dagster_logger())
