"""latentmill.yaml: what it may hold, and the assets that it describes."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from latentmill.contract import Contract
from latentmill.encoder import Cache, Encoder, Export, Registry, lacks
from latentmill.errors import UsageError, suggest
from latentmill.limits import MAX_SHARDS
from latentmill.locations import Location
from latentmill.rows import ALIASES
from latentmill.settings import AnyPath, Duration, LocalPath, Settings, SettingsFile, duration

FILE_NAME = "latentmill.yaml"
VARIABLE = "LATENTMILL_CONFIG"
TICK = timedelta(seconds=30)


def _name(name: str) -> str:
    # Names become folders, asset keys and op names; Dagster joins key parts with two underscores.
    if not re.fullmatch(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", name) or len(name) > 64:
        raise ValueError("a name is up to 64 letters and digits, with single _ or - between them")
    return name


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list), Field(min_length=1)]


class SetSettings(Settings):
    samples: AnyPath
    encoders: Names
    shards: int = Field(8, ge=1, le=MAX_SHARDS)
    shards_per_run: int | None = Field(None, ge=1)
    max_failed_fraction: float = Field(0.01, ge=0, le=1)
    retry_after: Duration = Field("24h")  # type: ignore[assignment]
    watch: timedelta | None = None  # between two looks at the list
    schedule: str | None = None
    priority: int = 0
    max_seconds: float | None = Field(None, gt=0)
    media_root: AnyPath | None = None
    annotations: AnyPath | None = None
    columns: dict[str, str] = Field({})
    encoding: str = "utf-8"
    pixel_aspect: Literal["apply", "ignore"] = "apply"
    deps: Annotated[tuple[Annotated[str, Field(pattern=r"^[^/]+(/[^/]+)*$")], ...], BeforeValidator(_as_list)] = ()
    run_tags: dict[Annotated[str, Field(pattern=r"^([\w.-]{1,63}/)?[\w.-]{1,63}$")], str] = Field({})
    exports: tuple[dict[str, Any], ...] = ()

    @field_validator("watch", mode="before")
    @classmethod
    def _interval(cls, value: Any) -> timedelta | None:
        if (word := str(value).lower()) in ("true", "yes", "on", "false", "no", "off", "none"):
            return TICK if word in ("true", "yes", "on") else None
        with suppress(ValueError):
            if (interval := duration(value)).total_seconds() >= 1:
                return interval
        raise ValueError("it must be true, false, or the time between two looks at the list, such as 10s or 5m")

    @field_validator("schedule")
    @classmethod
    def _cron(cls, text: str | None) -> str | None:
        if text is not None and not re.fullmatch(r"@[a-z]+|(\S+ ){4}\S+", text := " ".join(text.split())):
            raise ValueError('it must be the five fields of cron, such as "0 2 * * *" for 02:00 UTC')
        return text

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError("it must be a text encoding, such as utf-8, utf-16 or cp1252") from None
        return name

    @field_validator("columns")
    @classmethod
    def _known_fields(cls, columns: dict[str, str]) -> dict[str, str]:
        for name in columns.keys() - ALIASES.keys():
            raise ValueError(f"write `field: column`, and there is no field {name!r}; {suggest(name, ALIASES)}")
        return columns


class ScratchSettings(Settings):
    path: LocalPath | None = None
    max_gb: float = Field(default=20, gt=0)


class _File(Settings):
    store: AnyPath
    devices: Names = ("auto",)
    hang_after: Duration = Field("30m", gt=timedelta(0))  # type: ignore[assignment]
    scratch: ScratchSettings = ScratchSettings()
    encoders: dict[Name, dict[str, Any]]
    sets: dict[Name, SetSettings]

    @field_validator("store")
    @classmethod
    def _not_a_file(cls, store: Location) -> Location:
        if Path(store.address).is_file():
            raise ValueError("it is a file, and it must be a folder")
        return store

    @field_validator("devices")
    @classmethod
    def _known_devices(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        gpus = all(re.fullmatch(r"cuda:(0|[1-9]\d*)", name) for name in names) and len(set(names)) == len(names)
        if not gpus and names not in (("auto",), ("cpu",)):
            raise ValueError("it must be auto, cpu, or a list of different GPUs such as [cuda:0, cuda:1]")
        return names


@dataclass(frozen=True)
class NamedEncoder:
    """An entry under `encoders:`. `place` is where it stands in the file."""

    name: str
    type: str
    encoder: Encoder
    place: str

    def contract(self) -> Contract:
        """Reads the checkpoint's configuration and hashes its weights, but loads no model."""
        try:
            return Contract.of(self.type, self.encoder.recipe())
        except UsageError as error:
            raise UsageError(f"{self.place}: {error}") from None


@dataclass(frozen=True)
class NamedExport:
    """An entry under a set's `exports:`, or the same from the command line."""

    format: str
    options: Settings
    export: Export | Cache

    @classmethod
    def of(cls, set: str, encoder: NamedEncoder, format: str, options: Settings) -> "NamedExport":
        return cls(format, options, encoder.encoder.exports[format](encoder.encoder, set, options))


@dataclass(frozen=True)
class Asset:
    """One set through one encoder."""

    set: str
    settings: SetSettings
    encoder: NamedEncoder
    exports: tuple[NamedExport, ...]
    prefix: tuple[str, ...] = ()  # of its key on Dagster

    def __str__(self) -> str:
        return f"{self.set}/{self.encoder.name}"


@dataclass(frozen=True)
class Config:
    path: Path
    store: Location
    devices: tuple[str, ...]
    hang_after: timedelta
    scratch: ScratchSettings
    encoders: Mapping[str, NamedEncoder]
    assets: tuple[Asset, ...]

    def select(self, target: str | None) -> list[Asset]:
        """The assets that `SET` or `SET/ENCODER` names, or all; those of one encoder together, and by priority."""
        chosen = [asset for asset in self.assets if target is None or target.rstrip("/") in (asset.set, str(asset))]
        if target is not None and not chosen:
            names = {name for asset in self.assets for name in (asset.set, str(asset))}
            raise UsageError(f"{self.path.name} has no set or asset {target!r}; {suggest(target, names)}")
        order = list(self.encoders)
        return sorted(chosen, key=lambda asset: (order.index(asset.encoder.name), -asset.settings.priority))

    def one(self, target: str) -> Asset:
        asset, *others = self.select(target)
        if others:
            raise UsageError(f"{target} has several encoders; name one, such as {asset}")
        return asset


def config_path(given: str | Path | None = None) -> Path:
    return Path(given or os.environ.get(VARIABLE) or FILE_NAME).absolute()


def load_config(path: Path, registry: Registry) -> Config:
    if not path.exists():
        raise UsageError(f"there is no {path}; write one with `latentmill init PATH`, or name one with --config")
    file = SettingsFile(path)
    _refuse_misplaced(file)
    settings = file.parse(_File, file.values)
    _refuse_twins(file, "encoders", ["samples", *settings.encoders])
    _refuse_twins(file, "sets", list(settings.sets))
    encoders = {name: _encoder(file, name, options, registry) for name, options in settings.encoders.items()}
    assets = []
    for set_name, set_settings in settings.sets.items():
        for name in set_settings.encoders:
            file.choose(("sets", set_name, "encoders"), name, encoders, "encoder")
        used = {name: encoders[name] for name in set_settings.encoders}
        exports = _exports(file, set_name, set_settings, used)
        assets += [Asset(set_name, set_settings, used[name], tuple(exports[name].values())) for name in used]
    return Config(
        path, settings.store, settings.devices, settings.hang_after, settings.scratch, encoders, tuple(assets)
    )


def _encoder(file: SettingsFile, name: str, values: dict[str, Any], registry: Registry) -> NamedEncoder:
    place, options = ("encoders", name), dict(values)
    kind = file.take(options, place, "type", registry, "encoder type")
    make = registry[kind]()
    encoder = make(file.parse(make.Options, options, place))
    if missing := lacks(encoder):
        raise UsageError(f"{file.where(place)}: the class {make.__name__} of type {kind!r} needs {', '.join(missing)}")
    return NamedEncoder(name, kind, encoder, file.where(place))


def _exports(
    file: SettingsFile, set: str, settings: SetSettings, encoders: Mapping[str, NamedEncoder]
) -> dict[str, dict[str, NamedExport]]:
    """By encoder and format."""
    exports: dict[str, dict[str, NamedExport]] = {name: {} for name in encoders}
    folders: list[Path | None] = []
    for number, values in enumerate(settings.exports):
        place, options = ("sets", set, "exports", number), dict(values)
        name = file.take(options, place, "encoder", encoders, "encoder of this set")
        formats = encoders[name].encoder.exports
        format = file.take(options, place, "format", formats, f"{encoders[name].type} export format")
        named = NamedExport.of(set, encoders[name], format, file.parse(formats[format].Options, options, place))
        if format in exports[name]:
            raise file.error(place, f"{name} is already exported as {format}; keep one")
        if (folder := named.export.folder and named.export.folder.resolve()) and folder in folders:
            raise file.error(place, f"another export already writes {folder}; choose another `to`")
        exports[name][format] = named
        folders.append(folder)
    return exports


def _refuse_misplaced(file: SettingsFile) -> None:
    top = file.values if isinstance(file.values, dict) else {}
    for name in (top.keys() & SetSettings.model_fields) - _File.model_fields.keys():
        raise file.error((name,), "this setting belongs to a set; move it under one of `sets`")
    for set_name, values in top["sets"].items() if isinstance(top.get("sets"), dict) else ():
        for name in {"store", "devices", "hang_after", "scratch"}.intersection(
            values if isinstance(values, dict) else ()
        ):
            raise file.error(("sets", set_name, name), "this setting holds for all sets; move it to the top level")


def _refuse_twins(file: SettingsFile, section: str, names: list[str]) -> None:
    """Some file systems ignore case, and Dagster's op names have no hyphens."""
    seen: dict[str, str] = {}
    for name in names:
        plain = name.lower().replace("-", "_")
        if plain in seen:
            raise file.error((section, name), f"this name clashes with {seen[plain]!r}; choose another")
        seen[plain] = name
