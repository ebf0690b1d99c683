"""latentmill failures"""

import re

from latentmill.config import Asset, Config
from latentmill.manifest import Failure
from latentmill.rows import place
from latentmill.status import read_failures, read_status
from latentmill.store import Store
from orchestration.cli.terminal import counted, show, show_json, show_some

_SHOWN = 10  # of each cause
_VALUES = re.compile(r"""(?<!\w)(['"]).*?(?<!\\)\1|\(.*?\)|[\d.]+""")


def show_failures(config: Config, target: str | None, as_json: bool) -> None:
    store = Store.at(config.store)
    for asset in config.select(target):
        folder, encoder = store.set(asset.set), asset.encoder.name
        status = read_status(folder, encoder)
        found = (failure for shard in status.checked for failure in read_failures(folder, encoder, status, shard))
        failures = sorted(found, key=Failure.order)
        if as_json:
            for f in failures:
                retry_at = f.retry_at and f.retry_at.isoformat(timespec="seconds")
                show_json(
                    set=asset.set,
                    encoder=encoder,
                    id=f.id,
                    source=f.source,
                    line=f.line,
                    kind=f.kind,
                    message=f.message,
                    retry_at=retry_at,
                )
        elif status.latest:
            show(f"{asset}: {len(failures):,} of {counted(status.rows, 'row')} failed")
            _by_cause(asset, failures)
        else:
            show(f"{asset}: not started")


def _by_cause(asset: Asset, failures: list[Failure]) -> None:
    """Failures share a cause if their messages differ only in names and numbers."""
    causes: dict[tuple[str, str], list[Failure]] = {}
    for failure in failures:
        causes.setdefault((failure.kind, _VALUES.sub("", failure.message)), []).append(failure)
    for (kind, _), group in sorted(causes.items(), key=lambda cause: -len(cause[1])):
        show(f"  {kind}, {counted(len(group), 'row')}")
        show_some([_described(asset, failure) for failure in group], _SHOWN, indent="    ")


def _described(asset: Asset, failure: Failure) -> str:
    id = f" ({failure.id})" if failure.id else ""
    return f"{place(failure.source, failure.line) or asset.settings.samples.name}{id}: {failure.message}"
