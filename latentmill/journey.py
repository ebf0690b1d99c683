"""One row's way from its task to its outcome. Each row in flight makes it on a thread of its own."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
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
from latentmill.preparers import Ready
from latentmill.s3.client import Refused
from latentmill.shelf import Shelf


@dataclass(frozen=True)
class Arrival:
    outcome: Outcome | None  # None leaves the row as it was planned
    used_model: bool = False
    media_gone: bool = False
    thumbnails: Sequence[np.ndarray] = ()
    refusal: Refused | None = None  # of one of its files, which need not stop the other rows


@dataclass(frozen=True)
class Journey:
    planner: Planner
    shelf: Shelf
    crew: Crew
    fetcher: Fetcher
    deadline: float

    def __call__(self, task: Task, reserved: ExitStack, lease: RowLease) -> Arrival:
        files, arrival = dict[str, File](), Arrival(None)
        try:
            if lease.take():
                identity = self.planner.identifier.identify(task.row, task.before.files, files, self.fetcher.sha256)
                arrival = self._travel(task, identity, reserved, lease)
        except RowError as error:
            arrival = Arrival(self._failed(task, list(files.values()), error))
        except Refused as refusal:
            if refusal.address.startswith(self.planner.set.storage.locate(self.planner.set.path) + "/"):
                raise
            arrival = Arrival(None, refusal=refusal)
        finally:
            reserved.close()
        lease.end(encoded=bool(arrival.used_model and arrival.outcome and arrival.outcome.member))
        return arrival

    def _travel(self, task: Task, identity: Identity, reserved: ExitStack, lease: RowLease) -> Arrival:
        before = replace(task.before, files=[*identity.files.values()])
        if member_key(before.parts) == identity.key and self.planner.folder.has_member(identity.key):
            again = replace(before, member=identity.key, kind=None, message=None, attempts=None, retry_at=None)
            return Arrival(again, media_gone=identity.media_gone)
        # A part that needs neither the model nor a file costs less to make than to read from another member.
        costly = [name for name, inputs in identity.inputs.items() if inputs.needs_model or inputs.files]
        while True:
            with self.shelf.claim(identity.digests[name] for name in costly or identity.inputs) as release:
                if member := self.shelf.adopt(identity.key):
                    return Arrival(_done(identity, member), media_gone=identity.media_gone)
                parts = self.shelf.parts(identity.digests, costly)
                release(identity.digests[name] for name in parts)
                with suppress(Helped):
                    return self._make(task, identity, parts, reserved, lease) or Arrival(before)
            # Without the claim, which a row that this run helps with may need before the helper can go on.
            lease.wait(lambda: self.fetcher.stopped or self.planner.folder.has_member(identity.key))

    def _make(
        self, task: Task, identity: Identity, parts: dict[str, Part], reserved: ExitStack, lease: RowLease
    ) -> Arrival | None:
        """Prepare, encode and store whichever parts the store did not have. None if the run's time is up."""
        encoded, thumbnails, meta_entry = None, [], self.planner.identifier.encoder.meta_entry
        if missing := identity.to_make(parts):
            attempt = partial(self._at_the_workers, task, identity, missing, reserved, lease)
            if not (made := isolated(self.crew.turns, attempt, self.crew.prove)):
                return None
            ready, encoded = made
            parts, thumbnails = parts | dict(ready.finished), ready.thumbnails
        if encoded:
            parts |= encoded.parts
            self.shelf.record_environment(encoded.environment)
        try:
            member = Member.pack(identity.with_repeats(parts), identity.digests, meta_entry)
        except RowError as error:
            return Arrival(self._failed(task, list(identity.files.values()), error), bool(encoded))
        self.shelf.add(member)
        return Arrival(_done(identity, member, encoded.seconds if encoded else None), bool(encoded), False, thumbnails)

    def _at_the_workers(
        self,
        task: Task,
        identity: Identity,
        missing: list[str],
        reserved: ExitStack,
        lease: RowLease,
        crash: Crash | None,
    ) -> tuple[Ready, Encoded | None] | None:
        """A trial is seen through however late it is, or one row that hangs could use up every run."""
        if time.monotonic() >= self.deadline and not crash:
            return None
        lease.ask()
        read, device = identity.read_by(missing), crash.device if crash else None
        with ExitStack() as in_scratch:
            with reserved, self.planner.media.unchanged([*read.values()]), self.fetcher.local(read) as paths:
                ready = in_scratch.enter_context(self.crew.preparers.prepare(task.row, paths, missing))
            return ready, self.crew.devices.encode(ready.parcel, device) if len(ready.finished) < len(missing) else None

    def _failed(self, task: Task, files: list[File], error: RowError) -> Outcome:
        again = task.reason == Reason.RETRY and task.before.kind == error.kind
        attempts = (task.before.attempts or 0) + 1 if again else 1
        retry_at = datetime.now(UTC) + retry_delay(error.kind, attempts, self.planner.asset.settings.retry_after)
        return replace(
            task.before, kind=error.kind, message=str(error), attempts=attempts, retry_at=retry_at, files=files
        )


def retry_delay(kind: str, attempts: int, retry_after: timedelta) -> timedelta:
    """It doubles each time: for missing media from a minute to an hour, and else up to ten years."""
    first, most = (60.0, 3600.0) if kind == MissingMedia.kind else (retry_after.total_seconds(), 3.2e8)
    return timedelta(seconds=min(most, first * 2 ** min(attempts - 1, 32)))


def _done(identity: Identity, member: Member, seconds: float | None = None) -> Outcome:
    return Outcome(
        member=identity.key,
        files=list(identity.files.values()),
        parts=identity.digests,
        shapes=member.shapes,
        bytes=len(member.data),
        seconds=seconds,
    )
