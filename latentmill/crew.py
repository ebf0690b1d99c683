"""Everything that one encoder needs running: scratch space, prepare workers and devices."""

from contextlib import ExitStack

from latentmill.config import Config, NamedEncoder
from latentmill.contract import Contract
from latentmill.devices import Devices
from latentmill.preparers import Preparers, cores
from latentmill.progress import Progress
from latentmill.scratch import Scratch


class Crew:
    """Starts no process before a row needs one. It can serve several sets, and be used after `close`."""

    def __init__(self, config: Config, encoder: NamedEncoder, progress: Progress) -> None:
        self._config, self._encoder, self._progress = config, encoder, progress
        self._contract: Contract | None = None
        self._running = ExitStack()

    def start(self, contract: Contract) -> None:
        """Get ready for this contract, keeping a model that was loaded for it."""
        if contract == self._contract:
            return
        self.close()
        self.scratch = Scratch(self._config.scratch.path, self._config.scratch.max_gb * 1e9)
        self.preparers = Preparers(self._encoder.encoder, self.scratch)
        self.devices = Devices(self._encoder, contract, self._config.devices, self._progress)
        for part in (self.scratch, self.preparers, self.devices):
            self._running.callback(part.close)
        self._contract = contract

    @property
    def appetite(self) -> int:
        """How many rows in flight keep everyone busy."""
        return cores() + self.devices.appetite

    def close(self) -> None:
        """Stop all workers. Rows that are with them get a `MachineFault`."""
        self._contract = None
        self._running.close()
