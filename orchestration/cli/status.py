"""latentmill status"""

from latentmill.config import Config
from latentmill.status import read_status
from latentmill.store import Store
from orchestration.cli.terminal import counted, show, show_json, show_table, size


def show_status(config: Config, target: str | None, as_json: bool) -> None:
    store, table, notes = Store.at(config.store), [], []
    for asset in config.select(target):
        status = read_status(store.set(asset.set), asset.encoder.name)
        contract, shards = (
            (status.latest.contract, status.latest.shards) if status.latest else (None, asset.settings.shards)
        )
        counts = {"rows": status.rows, "done": status.done, "failed": status.failed, "pending": status.pending}
        if as_json:
            show_json(
                set=asset.set,
                encoder=asset.encoder.name,
                state=status.state,
                **counts,
                shards=shards,
                finished_shards=status.finished_shards,
                shards_behind=len(status.behind),
                bytes=status.bytes,
                contract=contract,
                served_contract=status.served,
            )
        finished = f"{status.finished_shards}/{shards}"
        numbers = counts.values() if status.latest or status.listed else ["-"] * len(counts)  # it reads no list itself
        table.append([asset, status.state, *numbers, finished, size(status.bytes), contract or "-"])
        if status.behind:
            notes.append(
                f"{asset}: the list has changed for {counted(len(status.behind), 'shard')} since their last run"
            )
        if status.served not in (None, contract):
            notes.append(f"{asset}: readers get contract {status.served} until this one is complete")
    if not as_json:
        show_table(["asset", "state", "rows", "done", "failed", "pending", "shards", "size", "contract"], table)
        for note in notes:
            show(note)
