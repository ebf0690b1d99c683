"""One row's way from its task to its outcome. Each row in flight makes it on a thread of its own."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np

from latentmill.contract import member_key
from latentmill.crew import Crew
from latentmill.devices import Encoded
from latentmill.errors import Crash, MissingMedia, RowError
from latentmill.fetch import Fetcher
from latentmill.files import File
from latentmill.helping import Helped, RowLease
from latentmill.identity import Identity
from latentmill.isolation import isolated
from latentmill.manifest import Outcome
from latentmill.member import Member, Part
from latentmill.plan import Planner, Reason, Task
from latentmill.s3.client import Refused
from latentmill.shelf import Shelf


@dataclass(frozen=True)
class Arrival:
    outcome: Outcome | None  # None leaves the row as it was planned
    used_model: bool = False
    media_gone: bool = False
    thumbnails: Sequence[np.ndarray] = ()
    refusal: Refused | None = None  # of one of its files, which need not stop the other rows


class _TimeIsUp(Exception):
    pass


@dataclass
class Journey:
    task: Task
    lease: RowLease
    reserved: ExitStack  # room for copies of its files
    planner: Planner
    shelf: Shelf
    crew: Crew
    fetcher: Fetcher
    deadline: float
    _files: dict[str, File] = field(default_factory=dict)  # as far as it has seen them
    _encoded: Encoded | None = None
    _thumbnails: Sequence[np.ndarray] = ()

    def __call__(self) -> Arrival:
        with self.reserved:
            arrival = self._with_mishaps() if self.lease.take() else Arrival(None)
        self.lease.end(encoded=bool(arrival.used_model and arrival.outcome and arrival.outcome.member))
        return arrival

    def _travel(self, identity: Identity) -> Outcome:
        """Take the member from the store, or else its parts, and make those that are left."""
        if member_key(self.task.before.parts) == identity.key and self.planner.folder.has_member(identity.key):
            return replace(self._before, member=identity.key, kind=None, message=None, attempts=None, retry_at=None)
        with self.shelf.claim(identity.digests[name] for name in identity.costly or identity.inputs) as release:
            if member := self.shelf.adopt(identity.key):
                return self._done(identity, member)
            parts = self.shelf.parts(identity.digests, identity.costly)
            release(identity.digests[name] for name in parts)
            if missing := identity.to_make(parts):
                parts |= isolated(self.crew.turns, partial(self._make, identity, missing), self.crew.prove)
            meta_entry = self.planner.identifier.encoder.meta_entry
            self.shelf.add(member := Member.pack(identity.with_repeats(parts), identity.digests, meta_entry))
        return self._done(identity, member)

    def _make(self, identity: Identity, missing: list[str], crash: Crash | None) -> dict[str, Part]:
        """Fetch, prepare and encode. A trial goes on however late it is, or a row that hangs could use up every run."""
        if time.monotonic() >= self.deadline and not crash:
            raise _TimeIsUp
        self.lease.ask()
        read = identity.read_by(missing)
        with ExitStack() as in_scratch:
            with self.reserved, self.planner.media.unchanged([*read.values()]), self.fetcher.local(read) as paths:
                ready = in_scratch.enter_context(self.crew.preparers.prepare(self.task.row, paths, missing))
            parts, self._thumbnails = dict(ready.finished), ready.thumbnails
            if len(parts) < len(missing):
                self._encoded = self.crew.devices.encode(ready.parcel, crash.device if crash else None)
        if self._encoded:
            parts |= self._encoded.parts
            self.shelf.record_environment(self._encoded.environment)
        return parts

    def _with_mishaps(self) -> Arrival:
        task, own = self.task, self.planner.set
        try:
            identity = self.planner.identifier.identify(task.row, task.before.files, self._files, self.fetcher.sha256)
            try:
                outcome = self._travel(identity)
            except Helped:  # it waits without its claim, which a row that this run helps with may need first
                self.lease.wait(lambda: self.fetcher.stopped or self.planner.folder.has_member(identity.key))
                outcome = self._travel(identity)
            return Arrival(outcome, bool(self._encoded), identity.media_gone and not self._encoded, self._thumbnails)
        except _TimeIsUp:
            return Arrival(self._before)
        except RowError as error:
            return Arrival(self._failed(error), bool(self._encoded))
        except Refused as refusal:
            if refusal.address.startswith(own.address + "/"):
                raise
            return Arrival(None, refusal=refusal)

    @property
    def _before(self) -> Outcome:
        return replace(self.task.before, files=[*self._files.values()])

    def _done(self, identity: Identity, member: Member) -> Outcome:
        return Outcome(
            member=identity.key,
            files=[*self._files.values()],
            parts=identity.digests,
            shapes=member.shapes,
            bytes=len(member.data),
            seconds=self._encoded.seconds if self._encoded else None,
        )

    def _failed(self, error: RowError) -> Outcome:
        again = self.task.reason == Reason.RETRY and self.task.before.kind == error.kind
        attempts = (self.task.before.attempts or 0) + 1 if again else 1
        retry_at = datetime.now(UTC) + retry_delay(error.kind, attempts, self.planner.asset.settings.retry_after)
        return replace(self._before, kind=error.kind, message=str(error), attempts=attempts, retry_at=retry_at)


def retry_delay(kind: str, attempts: int, retry_after: timedelta) -> timedelta:
    """It doubles each time: for missing media from a minute to an hour, and else up to ten years."""
    first, most = (60.0, 3600.0) if kind == MissingMedia.kind else (retry_after.total_seconds(), 3.2e8)
    return timedelta(seconds=min(most, first * 2 ** min(attempts - 1, 32)))
