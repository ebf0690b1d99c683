"""latentmill verify"""

from latentmill.config import Asset, Config
from latentmill.store import Store
from latentmill.verify import Verdict, verify
from orchestration.cli.terminal import Bars, counted, show, show_json, size

_SHOWN = 20


def verify_assets(config: Config, target: str | None, as_json: bool, repair: bool) -> int:
    """The exit status."""
    store, bars, status = Store.at(config.store), Bars(), 0
    for asset in config.select(target):
        with bars.live():
            verdict = verify(store.set(asset.set).asset(asset.encoder.name), repair, bars)
        if as_json:
            counts = {"members": verdict.members, "bytes": verdict.bytes, "damaged": len(verdict.damage)}
            damage = list(map(vars, verdict.damage))
            show_json(set=asset.set, encoder=asset.encoder.name, **counts, repaired=repair, damage=damage)
        else:
            _as_text(asset, verdict, repair)
        status |= bool(verdict.damage)
    return status


def _as_text(asset: Asset, verdict: Verdict, repair: bool) -> None:
    found = f"{len(verdict.damage):,} damaged" if verdict.damage else "all sound"
    show(f"{asset}: read {counted(verdict.members, 'member')} ({size(verdict.bytes)}), {found}")
    for damage in verdict.damage[:_SHOWN]:
        what = "a manifest" if damage.id is None else f"the member of row {damage.id!r}"
        show(f"  {what} {damage.problem}: {damage.path}")
    if len(verdict.damage) > _SHOWN:
        show(f"  and {len(verdict.damage) - _SHOWN:,} more, which --json lists")
    if verdict.damage and repair:
        show(f"  removed; `latentmill run {asset}` makes them again")
    elif verdict.damage:
        show(f"  after `latentmill verify {asset} --repair`, the next run makes them again")
