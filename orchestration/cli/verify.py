"""latentmill verify"""

from latentmill.config import Asset, Config
from latentmill.errors import NotReady
from latentmill.store import Store
from latentmill.verify import Verdict, verify
from orchestration.cli.terminal import Bars, counted, show, show_json, show_some, size


def verify_assets(config: Config, target: str | None, as_json: bool, repair: bool) -> int:
    """The exit status."""
    store, bars, status = Store.at(config.store), Bars(), 0
    assets = config.select(target)
    if not any(store.set(asset.set).asset(asset.encoder.name).latest() for asset in assets):
        raise NotReady(f"no run has begun {target or 'any asset'} in {config.store}; check `store`, or run first")
    for asset in assets:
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
    names = ["a manifest" if each.id is None else f"the member of row {each.id!r}" for each in verdict.damage]
    show_some([f"{name} {each.problem}: {each.path}" for name, each in zip(names, verdict.damage, strict=True)])
    if verdict.mendable and repair:
        show(f"  removed; `latentmill run {asset}` makes again those that the list and the encoder still have")
    elif verdict.mendable:
        show(f"  after `latentmill verify {asset} --repair`, the next run makes them again")
