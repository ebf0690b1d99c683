"""latentmill export"""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from latentmill.config import Asset, Config, NamedExport
from latentmill.errors import LatentmillError, UsageError, suggest
from latentmill.export import Exported, export
from latentmill.settings import not_allowed
from latentmill.store import Store
from orchestration.cli.terminal import Bars, complain, counted, show, show_json, show_some


def export_assets(
    config: Config, target: str | None, format: str | None, given: Mapping[str, Any], as_json: bool
) -> int:
    """The exit status. With a format, that export of one asset. Without, all that the configuration lists."""
    assets, bars = config.select(target), Bars()
    if format:
        if len(assets) != 1:
            raise UsageError(f"--format exports one asset; name one of {', '.join(map(str, assets))}")
        chosen = [(assets[0], _as_typed(assets[0], format, given))]
    else:
        chosen = [(asset, named) for asset in assets for named in asset.exports]
        if not chosen or given:
            formats = {name for asset in assets for name in asset.encoder.encoder.exports}
            wanted = "--format with these options" if given else "--format and --to, or list `exports` in the set"
            raise UsageError(f"give {wanted}; of formats, {suggest('', formats)}")
    status = 0
    for asset, named in chosen:
        try:
            with bars.live():
                done = export(Store.at(config.store), asset, named, bars)
        except KeyboardInterrupt:
            bars.say("Stopped. An earlier export, if there is one, is as it was.")
            return 1
        except LatentmillError as error:
            complain(f"{asset}/{named.format}: {error}")
            status = max(status, 2 if isinstance(error, UsageError) else 1)
        else:
            show_export(asset, named, done, as_json)
    return status


def show_export(asset: Asset, named: NamedExport, done: Exported, as_json: bool) -> None:
    if as_json:
        show_json(set=asset.set, encoder=asset.encoder.name, format=named.format, **vars(done))
        return
    rows = counted(done.rows, "row")
    show(f"{asset}/{named.format}: {f'wrote {rows} to' if done.written else f'{rows}, up to date in'} {done.folder}")
    show_some([f"left out {id!r}: {why}" for id, why in done.left_out.items()])
    if done.failed:
        show(f"  it lacks {counted(done.failed, 'failed row')}; see `latentmill failures {asset}`")


def _as_typed(asset: Asset, format: str, given: Mapping[str, Any]) -> NamedExport:
    """What is not typed comes from the configuration's export of this format, if it has one."""
    formats = asset.encoder.encoder.exports
    if format not in formats:
        raise UsageError(
            f"the {asset.encoder.type} encoder has no export format {format!r}; {suggest(format, formats)}"
        )
    listed = next((dict(named.options) for named in asset.exports if named.format == format), {})
    try:
        options = formats[format].Options.model_validate(listed | dict(given))
    except ValidationError as errors:
        error = errors.errors()[0]
        name = error["loc"][0] if error["loc"] else error["ctx"]["name"]
        field = formats[format].Options.model_fields.get(str(name))
        problem = {
            "missing": f"is required; {field and field.description}",
            "unknown": f"is not an option of {format}",
        }.get(error["type"])
        raise UsageError(f"--{str(name).replace('_', '-')} {problem or not_allowed(error)}") from None
    return NamedExport.of(asset.set, asset.encoder, format, options)
