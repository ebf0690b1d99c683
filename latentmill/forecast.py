"""What a run would do, worked out with the run's own planner. It writes nothing to the store."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial

from latentmill.ahead import ahead
from latentmill.archives.names import split
from latentmill.config import Asset
from latentmill.contract import Contract
from latentmill.errors import RowError
from latentmill.files import size_of
from latentmill.identity import Identity
from latentmill.lists.versions import read_list
from latentmill.manifest import Summary
from latentmill.media_root import MediaRoot, not_there
from latentmill.plan import Planner, Reason, Task
from latentmill.progress import Progress
from latentmill.shelf import Shelf
from latentmill.store import ContractFolder, Store


@dataclass
class Forecast:
    contract: Contract
    changes: list[str]  # from the contract that readers get
    rows: int
    download_bytes: int
    device_seconds_per_row: float | None
    bytes_per_row: float | None
    failed: int = 0
    failure: str | None = None  # why the first row with a task would fail
    media_gone: int = 0
    reasons: Counter[str] = field(default_factory=Counter)  # the rows to encode

    def fail(self, task: Task, error: RowError) -> None:
        self.failed += 1
        self.failure = self.failure or f"row {task.row.id!r}: {error}"

    @property
    def to_encode(self) -> int:
        return self.reasons.total()

    @property
    def reused(self) -> int:
        return self.rows - self.to_encode - self.failed

    @property
    def device_seconds(self) -> float | None:
        return None if self.device_seconds_per_row is None else self.device_seconds_per_row * self.to_encode

    @property
    def bytes(self) -> int | None:
        return None if self.bytes_per_row is None else round(self.bytes_per_row * self.to_encode)


@dataclass
class Forecaster:
    """Assets are forecast in the order of a run, so that a clip in two sets counts once."""

    store: Store
    retry_failed: bool
    allow_shrink: bool
    progress: Progress
    _to_come: set[str] = field(default_factory=set)  # the digests of parts that will have been made

    def forecast(self, asset: Asset) -> Forecast:
        set_folder, shards = self.store.set(asset.set), asset.settings.shards
        samples = read_list(set_folder, asset.settings, allow_shrink=self.allow_shrink, keep=False)
        for warning in samples.version.warnings:
            self.progress.say(warning)
        contract, folder = asset.encoder.contract(), set_folder.asset(asset.encoder.name)
        latest, current = folder.latest(), folder.current()
        begun = latest.begun if latest and (latest.contract, latest.shards) == (contract.id, shards) else ""
        planner = Planner(asset, contract, set_folder, samples, begun, self.retry_failed)
        served = folder.under(current.contract).contract() if current else None
        past = self._past_runs(contract.id) or (self._past_runs(served.id) if served else [])
        forecast = Forecast(
            contract,
            contract.differences(served) if served else [],
            samples.version.rows,
            sum(file.download_bytes for file in asset.encoder.encoder.recipe().weights),
            _ratio([summary.seconds for summary in past], [summary.timed_rows for summary in past]),
            _ratio([summary.bytes for summary in past], [summary.done for summary in past]),
        )
        with closing(planner.media):
            self._go_through(planner, forecast)
        if not forecast.to_encode:
            forecast.download_bytes = 0
        return forecast

    def _go_through(self, planner: Planner, forecast: Forecast) -> None:
        sha256 = _Hasher(planner.media, self.store.everywhere(planner.contract.id))
        shelf, shards = Shelf(self.store, planner.folder), planner.asset.settings.shards
        for shard in range(shards):
            plan = planner.plan(shard, planner.stored(shard))
            forecast.failed += plan.manifest.summary.failed
            forecast.media_gone += plan.media_gone
            for task, identity in ahead(partial(_identify, planner, sha256), plan.tasks()):
                forecast.failed -= task.reason == Reason.RETRY
                if isinstance(identity, RowError):
                    forecast.fail(task, identity)
                else:
                    self._count(forecast, task, identity, self._parts_to_make(identity, shelf))
            self.progress.show(f"{planner.asset}, shards", shard + 1, shards)

    def _parts_to_make(self, identity: Identity, shelf: Shelf) -> list[str]:
        if shelf.has_member(identity.key):
            return []
        stored = shelf.has_parts(identity.digests)
        return [name for name, digest in identity.digests.items() if name not in stored and digest not in self._to_come]

    def _count(self, forecast: Forecast, task: Task, identity: Identity, needed: list[str]) -> None:
        if gone := [file for path, file in identity.read_by(needed).items() if path in identity.gone]:
            return forecast.fail(task, not_there(gone[0].path))
        self._to_come.update(identity.digests[name] for name in needed)
        if any(identity.inputs[name].needs_model for name in needed):
            new_contract = task.reason == Reason.NEW and forecast.changes
            forecast.reasons["new contract" if new_contract else task.reason.value] += 1
        else:
            forecast.media_gone += identity.media_gone

    def _past_runs(self, contract: str) -> list[Summary]:
        """A few manifests of each asset under this contract, which is enough for an average."""
        summaries = (f.summary(*shard) for f in self.store.everywhere(contract) for shard in f.shards()[:16])
        return [summary for summary in summaries if summary and summary.done]


@dataclass
class _Hasher:
    """Spares downloading a whole set for a plan: an object of a size that no encoded file has is surely new."""

    media: MediaRoot
    folders: list[ContractFolder]

    def __call__(self, path: str, stamp: str) -> str:
        if self.media.locate(path).remote and not split(path)[1] and size_of(stamp) not in self._sizes:
            return stamp
        return self.media.sha256(path, stamp)

    @cached_property
    def _sizes(self) -> set[int]:
        manifests = (folder.manifest(*shard, ["files"]) for folder in self.folders for shard in folder.shards())
        return {size_of(stamp) for manifest in manifests if manifest for stamp in manifest.stamps()}


def _identify(planner: Planner, sha256: _Hasher, task: Task) -> tuple[Task, Identity | RowError]:
    try:
        return task, planner.identifier.identify(task.row, task.before.files, {}, sha256)
    except RowError as error:
        return task, error


def _ratio(amounts: Sequence[float], counts: Sequence[int]) -> float | None:
    return sum(amounts) / sum(counts) if sum(counts) else None
