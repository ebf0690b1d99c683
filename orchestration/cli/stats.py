"""latentmill stats"""

import warnings
from pathlib import Path

import numpy as np

import latentmill
from latentmill.config import Asset, Config
from latentmill.contract import Contract
from latentmill.encoder import Observed
from latentmill.errors import UsageError
from latentmill.statistics import Statistics, measure
from orchestration.cli.terminal import Bars, counted, show, show_json, show_table


def show_stats(
    config: Config, target: str, as_json: bool, to: Path | None, against: str | None, over: str | None
) -> None:
    asset, bars = config.one(target), Bars()
    observed = _observed(asset, over, against)
    dataset, over = _open(config, asset), over or observed.over[0]
    if to and (to.is_dir() or not to.parent.is_dir()):
        raise UsageError(f"{to} cannot be written; name a file in a folder that exists, such as stats.npz")
    if to and against and to.resolve() == Path(against).resolve():
        raise UsageError(f"--to would replace {against}, which it is compared with; name another file")
    if to and to.exists():
        try:
            Statistics.load(to)
        except UsageError:
            raise UsageError(f"{to} exists and holds no statistics; name another file") from None
    other = None
    with bars.live():
        if against and Path(against).is_file():
            other = Statistics.load(Path(against))
            _refuse_unlike(str(asset), dataset.contract, against, other.contract)
            if other.over != over:
                raise UsageError(f"{against} is over {other.over}, and this is over {over}; give --over {other.over}")
        elif against:
            theirs = _open(config, _other_asset(config, against))
            _refuse_unlike(str(asset), dataset.contract, against, theirs.contract)
            other = measure(theirs, observed, over, against, bars)
        ours = measure(dataset, observed, over, str(asset), bars)
    if to:
        ours.save(to, observed.sampler(dataset.contract.settings))
    distance, by_channel = ours.frechet(other) if other else None, not observed.covariance
    if as_json:
        channels = {"mean": ours.mean.tolist(), "std": np.sqrt(ours.spread).tolist()} if by_channel else {}
        about = {"contract": ours.contract.id, "over": over, "count": ours.count, "dim": len(ours.mean)}
        show_json(set=asset.set, encoder=asset.encoder.name, **about, file=to and str(to), frechet=distance, **channels)
        return
    observations = counted(ours.count, "observation")
    show(f"{asset}: {observations} of {len(ours.mean):,} channels, over {over}, contract {ours.contract}")
    if by_channel:
        pairs = enumerate(zip(ours.mean, np.sqrt(ours.spread), strict=True))
        show_table(["channel", "mean", "deviation"], ([n, f"{mean: .5f}", f"{std:.5f}"] for n, (mean, std) in pairs))
    if distance is not None:
        show(f"  Fréchet distance to {against}: {distance:.6g}")
    if to:
        show(f"  wrote {to}")


def _observed(asset: Asset, over: str | None, against: str | None) -> Observed:
    observed: Observed | None = getattr(asset.encoder.encoder, "observed", None)
    if not observed:
        raise UsageError(f"the {asset.encoder.type} encoder has no statistics; name another asset")
    if over and over not in observed.over:
        raise UsageError(f"{asset} has no statistics over {over}; leave out --over")
    if against and not observed.covariance:
        raise UsageError(f"{asset} has no covariance, and so no Fréchet distance; leave out --against")
    return observed


def _open(config: Config, asset: Asset) -> latentmill.Dataset:
    with warnings.catch_warnings(action="ignore"):
        dataset = latentmill.open(str(config.store), asset.set, asset.encoder.name)
    if dataset.pending:
        Bars().say(f"{asset}: {counted(dataset.pending, 'pending row')} left out; `latentmill run` finishes them")
    return dataset


def _other_asset(config: Config, against: str) -> Asset:
    try:
        return config.one(against)
    except UsageError as error:
        raise UsageError(f"--against {against} is no file, and {error}") from None


def _refuse_unlike(name: str, contract: Contract, other_name: str, other: Contract) -> None:
    if other != contract:
        raise UsageError(
            f"{name} has contract {contract} and {other_name} has {other} ({'; '.join(other.differences(contract))}), "
            "so their features cannot be compared; encode both with one encoder"
        )
