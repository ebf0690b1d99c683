"""latentmill plan"""

from latentmill.config import Asset, Config
from latentmill.forecast import Forecast, Forecaster
from latentmill.status import is_blocked
from latentmill.store import Store
from orchestration.cli.terminal import Bars, counted, show, show_json, size


def show_plan(config: Config, target: str | None, as_json: bool, retry_failed: bool, allow_shrink: bool) -> None:
    bars = Bars()
    forecaster = Forecaster(Store.at(config.store), retry_failed, allow_shrink, bars)
    for asset in config.select(target):
        with bars.live():
            forecast = forecaster.forecast(asset)
        (_as_json if as_json else _as_text)(asset, forecast)


def _as_json(asset: Asset, forecast: Forecast) -> None:
    show_json(
        set=asset.set,
        encoder=asset.encoder.name,
        rows=forecast.rows,
        to_encode=forecast.to_encode,
        reused=forecast.reused,
        failed=forecast.failed,
        reasons=forecast.reasons,
        media_gone=forecast.media_gone,
        contract=forecast.contract.id,
        contract_changes=forecast.changes,
        download_bytes=forecast.download_bytes,
        device_hours=None if forecast.device_seconds is None else forecast.device_seconds / 3600,
        bytes=forecast.bytes,
    )


def _as_text(asset: Asset, forecast: Forecast) -> None:
    show(
        f"{asset}: {counted(forecast.rows, 'row')}, {forecast.to_encode:,} to encode, "
        f"{forecast.reused:,} reused, {forecast.failed:,} failed"
    )
    for reason, rows in forecast.reasons.most_common():
        show(f"  {reason}: {rows:,}")
    if forecast.failure:
        show(f"  the first to fail would be {forecast.failure}")
    if is_blocked(forecast.failed, forecast.rows, allowed := asset.settings.max_failed_fraction):
        show(f"  it would be blocked, since over {100 * allowed:g}% of its rows would fail")
    if forecast.changes:
        show(f"  the contract changes: {'; '.join(forecast.changes)}")
    if forecast.media_gone:
        show(f"  reused although their media are gone: {forecast.media_gone:,}")
    if forecast.download_bytes:
        show(f"  weights to download: {size(forecast.download_bytes)}")
    if forecast.to_encode and (seconds := forecast.device_seconds) is not None and forecast.bytes is not None:
        time = f"{seconds / 3600:,.1f} h" if seconds > 5400 else f"{seconds / 60:.1f} min"
        show(f"  going by past runs: {time} of device time, and {size(forecast.bytes)}")
    elif forecast.to_encode:
        show("  no past run to estimate from; `latentmill run --limit 2` makes one")
