"""The commands and their options."""

import gc as collector
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from latentmill.errors import LatentmillError, UsageError, blaming_the_settings

if TYPE_CHECKING:
    from latentmill.config import Config

_CONFIG_HELP = "The configuration. Default: LATENTMILL_CONFIG, or latentmill.yaml in this folder."


def _remember_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        context.meta["config"] = path


config_option = click.option(
    "--config", type=click.Path(path_type=Path), callback=_remember_config, expose_value=False, help=_CONFIG_HELP
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, and nothing else.")
retry_option = click.option("--retry-failed", is_flag=True, help="Try failed rows now, whether or not they are due.")
shrink_option = click.option("--allow-shrink", is_flag=True, help="Accept a list that lost more than half its rows.")


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            with blaming_the_settings():
                return super().invoke(context)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except (LatentmillError, OSError) as error:
            from orchestration.cli.terminal import complain

            complain(str(error))
            sys.exit(2 if isinstance(error, UsageError) else 1)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="latentmill")
@config_option
def main() -> None:
    """Turn lists of videos into training tensors, once, and keep them current.

    TARGET is SET or SET/ENCODER; none means all. Exit status: 0 done, 1 a blocked
    asset, a failed run or damage found, 2 wrong usage or configuration.
    """
    collector.set_threshold(20_000)  # most of a short command is imports, and looking for cycles is a tenth of those
    # Dagster treats SIGTERM as SIGINT is treated, and a script's background jobs start with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGINT))


def _on_target(required: str | None = None, **settings: Any) -> Callable[[Callable[..., None]], click.Command]:
    """A command's TARGET may be left out, unless `required` says what it must name."""
    target = click.argument("target", metavar=required, required=bool(required))
    return lambda function: main.command(**settings)(target(config_option(json_option(function))))


def _config_path() -> Path:
    from latentmill.config import config_path

    return config_path(click.get_current_context().meta.get("config"))


def _config() -> "Config":
    from encoders import registry
    from latentmill.config import load_config

    return load_config(_config_path(), registry())


@main.command()
@click.argument("path", type=click.Path())
@click.option("--encoder", default="vjepa2", show_default=True, metavar="TYPE", help="The encoder's type.")
@click.option("--column", multiple=True, metavar="FIELD=NAME", help="Which column is a field, such as target=Clip.")
@click.option("--encoding", metavar="NAME", help="The list's encoding, if it is not UTF-8.")
@click.option("--media-root", type=click.Path(), help="Where the list's relative paths start.")
@click.option("--annotations", type=click.Path(), help="A file of records to join to the videos.")
@config_option
@json_option
def init(path: str, encoder: str, column: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Write a latentmill.yaml for a list file, a folder of videos, an archive or a quoted glob."""
    from orchestration.cli.init import write_config

    if not all("=" in pair for pair in column):
        raise UsageError("--column takes FIELD=NAME, such as target=Clip")
    columns = dict(pair.split("=", 1) for pair in column)
    write_config(_config_path(), {"samples": path, "columns": columns, **settings}, encoder, as_json)


@_on_target()
@retry_option
@shrink_option
def plan(target: str | None, as_json: bool, retry_failed: bool, allow_shrink: bool) -> None:
    """Show what `run` would do, and why. Loads no model."""
    from orchestration.cli.plan import show_plan

    show_plan(_config(), target, as_json, retry_failed, allow_shrink)


def _encoding(function: Callable[..., None]) -> click.Command:
    limit = click.option("--limit", type=click.IntRange(0), metavar="N", help="Encode at most N rows of each asset.")
    seconds = click.option(
        "--max-seconds", type=click.FloatRange(0), metavar="N", help="Take no new row after N seconds."
    )
    return _on_target()(limit(seconds(retry_option(shrink_option(function)))))


@_encoding
def run(target: str | None, as_json: bool, **options: Any) -> None:
    """Encode whatever is missing or stale, through Dagster."""
    config = _config()
    assets = config.select(target)

    from latentmill.mill import RunOptions
    from orchestration.cli.run import run_assets
    from orchestration.launch import materialize

    sys.exit(run_assets(materialize, config, assets, RunOptions(**options), as_json))


@_encoding
@click.option("--no-help", is_flag=True, help="Wait for shards that other jobs hold, and do not help with them.")
def work(target: str | None, as_json: bool, no_help: bool, **options: Any) -> None:
    """The same without Dagster, as one of any number of jobs on a store."""
    from latentmill.mill import RunOptions
    from orchestration import work as jobs
    from orchestration.cli.run import run_assets

    config = _config()
    sys.exit(run_assets(jobs.work, config, config.select(target), RunOptions(**options, helps=not no_help), as_json))


@_on_target()
def status(target: str | None, as_json: bool) -> None:
    """Show each asset's progress, from its manifests."""
    from orchestration.cli.status import show_status

    show_status(_config(), target, as_json)


@_on_target()
def failures(target: str | None, as_json: bool) -> None:
    """List the failed rows, grouped by cause."""
    from orchestration.cli.failures import show_failures

    show_failures(_config(), target, as_json)


@_on_target()
@click.option("--repair", is_flag=True, help="Remove what is damaged, so that the next run makes it again.")
def verify(target: str | None, as_json: bool, repair: bool) -> None:
    """Read every member against its checksum."""
    from orchestration.cli.verify import verify_assets

    sys.exit(verify_assets(_config(), target, as_json, repair))


@_on_target()
@click.option("--delete", is_flag=True, help="Delete what is due.")
@click.option(
    "--older-than", default="7d", show_default=True, metavar="TIME", help="How long after it was first found it is due."
)
def gc(target: str | None, as_json: bool, delete: bool, older_than: str) -> None:
    """List, or delete, what nothing in the store refers to."""
    from orchestration.cli.gc import collect_garbage

    sys.exit(collect_garbage(_config(), target, as_json, delete, older_than))


@_on_target(required="SET/ENCODER")
@click.argument("name", required=False)
@click.option("--delete", is_flag=True, help="Give it up, so that `gc` may free its members.")
def snapshot(target: str, name: str | None, as_json: bool, delete: bool) -> None:
    """Keep today's rows under a name, for a training run to cite. Without a name, list the snapshots."""
    from orchestration.cli.snapshot import keep_snapshot

    keep_snapshot(_config(), target, name, as_json, delete)


@_on_target(required="SET/ENCODER")
@click.option("--to", type=click.Path(path_type=Path), metavar="FILE.npz", help="Write the statistics there.")
@click.option("--against", metavar="SET/ENCODER|FILE", help="Print the Fréchet distance to that.")
@click.option("--over", type=click.Choice(["clips", "tokens"]), help="What an observation is. Default: clips.")
def stats(target: str, as_json: bool, **options: Any) -> None:
    """Measure the mean and spread of an asset's features or latents."""
    from orchestration.cli.stats import show_stats

    show_stats(_config(), target, as_json, **options)


@_on_target(required="SET")
@click.option("--frames", type=click.IntRange(1), required=True, metavar="N", help="Frames to a window.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--epochs", type=click.IntRange(1), default=1, show_default=True, help="Windows of each video.")
@click.option("--to", type=click.Path(path_type=Path), required=True, metavar="LIST.jsonl")
def windows(target: str, as_json: bool, **options: Any) -> None:
    """Cut a set's long videos into a reproducible list of clips."""
    from orchestration.cli.windows import write_windows

    write_windows(_config(), target, as_json, **options)


class _WithFormatOptions(click.Command):
    """Each setting of each export format is an option. Only this command pays for importing the encoders."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        from encoders import registry

        for export in [export for load in registry().values() for export in load().exports.values()]:
            for name, field in export.Options.model_fields.items():
                if name not in (param.name for param in self.params):
                    default = "" if field.is_required() else f" Default: {field.default}."
                    text = f"{(field.description or name).capitalize()}.{default}"
                    self.params.append(click.Option([f"--{name.replace('_', '-')}"], metavar="VALUE", help=text))
        return super().parse_args(context, args)


@_on_target(cls=_WithFormatOptions)
@click.option("--format", metavar="NAME", help="Such as shadow-shards. Default: each of the sets' `exports`.")
def export(target: str | None, as_json: bool, format: str | None, **options: str | None) -> None:
    """Write a finished asset in a trainer's format, unless that is up to date."""
    from orchestration.cli.export import export_assets

    given = {name: value for name, value in options.items() if value is not None}
    sys.exit(export_assets(_config(), target, format, given, as_json))


@main.command()
@click.argument("what", metavar="FILE|SET/ENCODER")
@click.option("--id", metavar="ID", help="The row of SET/ENCODER.")
@click.option("--sheet", type=click.Path(path_type=Path), metavar="OUT.png", help="Draw the frames and the crop.")
@config_option
@json_option
def probe(what: str, id: str | None, sheet: Path | None, as_json: bool) -> None:
    """Show what the decoder sees in a file, or what an encoder gets of a row. Loads no model."""
    from latentmill.archives.names import split
    from latentmill.locations import Location
    from latentmill.probe import probe_file, probe_row
    from orchestration.cli.probe import show_probe

    if sheet and sheet.suffix.lower() != ".png":
        raise UsageError(f"--sheet writes a picture, and {sheet} is not a .png file")
    if id is not None:
        config = _config()
        show_probe(id, probe_row(config, config.one(what), id, bool(sheet)), sheet, as_json)
    elif Location.of(split(what)[0]).stamp():
        show_probe(what, probe_file(what, bool(sheet)), sheet, as_json)
    else:
        raise UsageError(f"there is no file {what!r}; give a video, or SET/ENCODER with --id")


@main.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
@config_option
def ui(port: int) -> None:
    """Start Dagster's web server and daemon, on loopback only."""
    from orchestration.instance import serve_ui

    serve_ui(_config(), port)
