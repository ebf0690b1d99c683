"""Everything that one encoder needs running: scratch space, prepare workers and devices."""

from contextlib import ExitStack

from latentmill.config import Config, NamedEncoder
from latentmill.contract import Contract
from latentmill.cores import cores
from latentmill.devices import Devices
from latentmill.errors import Crash, MachineFault, RowError
from latentmill.isolation import Turns
from latentmill.preparers import Preparers
from latentmill.progress import Progress
from latentmill.scratch import Scratch


class Crew:
    """Starts no process before a row needs one. It can serve several sets, and be used after `close`."""

    def __init__(self, config: Config, encoder: NamedEncoder, progress: Progress) -> None:
        self._config, self._encoder, self._progress = config, encoder, progress
        self._contract: Contract | None = None
        self._running = ExitStack()
        self.turns = Turns(lambda: self.appetite)

    def start(self, contract: Contract) -> None:
        """Get ready for this contract, keeping a model that was loaded for it."""
        if contract == self._contract:
            return
        self.close()
        patience = self._config.hang_after.total_seconds()
        self.scratch = Scratch(self._config.scratch.path, self._config.scratch.max_gb * 1e9)
        self.preparers = Preparers(self._encoder.encoder, self.scratch, patience)
        self.devices = Devices(self._encoder, contract, self._config.devices, patience, self._progress)
        for part in (self.scratch, self.preparers, self.devices):
            self._running.callback(part.close)
        self._contract = contract

    @property
    def appetite(self) -> int:
        """How many rows at the workers keep them all busy."""
        return cores() + self.devices.appetite

    def prove(self, crash: Crash) -> None:
        """Raise the machine's fault unless a built-in clip gets as far as the row that crashed."""
        try:
            with self.preparers.trial() as ready:
                if crash.device:
                    self.devices.encode(ready.parcel, crash.device)
        except (Crash, RowError) as error:
            fault = MachineFault(f"{crash}, and no row is to blame, since a built-in clip fails too ({error})")
            raise fault from crash

    def close(self) -> None:
        """Stop all workers. Rows that are with them get a `MachineFault`."""
        self._contract = None
        self._running.close()
