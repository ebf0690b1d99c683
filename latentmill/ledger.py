"""A shard that a run has open: what has come of its rows so far, and saving that."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentmill.crew import Crew
from latentmill.dropped import note_dropped
from latentmill.journey import Arrival
from latentmill.manifest import Manifest, Outcome, shard_name
from latentmill.merge import merge, was_begun_again
from latentmill.plan import Planner, Task
from latentmill.sheet import SHEET_ROWS, contact_sheet


@dataclass(frozen=True)
class Report:
    """What a run made of one shard."""

    shard: int
    contract: str
    manifest: Manifest
    encoded: int
    media_gone: int
    seconds: float
    device_busy: float  # a share of those seconds
    sheet: bytes | None  # a PNG of the first rows that the encoder saw
    sheet_ids: Sequence[str]

    @property
    def counts(self) -> dict[str, int]:
        summary = self.manifest.summary
        counts = {"rows": summary.rows, "encoded": self.encoded, "reused": summary.done - self.encoded}
        return counts | {"failed": summary.failed, "pending": summary.pending, "media_gone": self.media_gone}


class Ledger:
    def __init__(self, planner: Planner, number: int, crew: Crew) -> None:
        self.number, self._planner, self._crew = number, planner, crew
        self._began, self._busy_before = time.monotonic(), crew.devices.busy_seconds
        self._encoded, self._pictures = 0, dict[str, Sequence[np.ndarray]]()
        self.name = shard_name(number, planner.asset.settings.shards)
        self.in_flight = 0
        self.was_held = False  # by another run, so that leases on its rows may be left
        self.helping = False  # another run holds it, and saves it
        self._start(planner.stored(number))

    def _start(self, stored: Manifest | None) -> None:
        self._stored = stored  # as this run last read or wrote it
        self.plan, self._outcomes = self._planner.plan(self.number, stored), dict[int, Outcome]()
        self._media_gone = self.plan.media_gone
        self.reused_in_a_row = 0
        self.contested = False  # another run has saved it meanwhile
        self.needs_new_plan = False

    def set_aside(self) -> None:
        """Until its next turn, which begins with a new plan."""
        self.needs_new_plan, self.helping, self.in_flight = True, False, 0

    def refresh(self) -> None:
        """Plan again if another run has saved the shard since, or if it was set aside."""
        if (stored := self._planner.stored(self.number)) != self._stored or self.needs_new_plan:
            self._start(stored)

    def record(self, task: Task, arrival: Arrival) -> None:
        self.in_flight -= 1
        if not arrival.outcome:
            return
        self._outcomes[task.position] = arrival.outcome
        self.reused_in_a_row = 0 if arrival.used_model else self.reused_in_a_row + 1
        self._encoded += arrival.used_model and not arrival.outcome.kind
        self._media_gone += arrival.media_gone
        if arrival.thumbnails and len(self._pictures) < SHEET_ROWS:
            self._pictures[task.row.id] = arrival.thumbnails

    def save(self) -> Manifest:
        """Replace the manifest if it is as this run left it, and else merge with what another has saved."""
        manifest = mine = self.plan.manifest.with_outcomes(self._outcomes)

        def settle(stored: Manifest | None) -> Manifest | None:
            nonlocal manifest
            if stored and was_begun_again(self._planner, stored):
                return None
            self.contested |= stored != self._stored
            if self.contested:
                manifest = merge(self._planner, self.number, mine, list(self._outcomes), stored)
            if stored and stored.list_digest != manifest.list_digest:
                note_dropped(self._planner.folder, stored, manifest)
            return manifest

        if mine != self._stored:
            self._planner.folder.save(self.number, self._planner.asset.settings.shards, settle)
            self._stored = manifest
        return manifest

    def report(self, manifest: Manifest) -> Report:
        seconds, busy = time.monotonic() - self._began, self._crew.devices.busy_seconds - self._busy_before
        return Report(
            self.number,
            self._planner.contract.id,
            manifest,
            min(self._encoded, manifest.summary.done),  # a later list may lack some
            self._media_gone,
            seconds,
            min(1.0, busy / seconds / max(1, len(self._crew.devices))),
            contact_sheet(list(self._pictures.values())) if self._pictures else None,
            list(self._pictures),
        )
