"""Reading a YAML file into pydantic models, with errors that give the line and the nearest name."""

import os
import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from latentmill.errors import UsageError, suggest
from latentmill.locations import Location, looks_like_an_address

Place = tuple[str | int, ...]


class Settings(BaseModel):
    """The base of everything that people type."""

    model_config = ConfigDict(frozen=True, validate_default=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_names(cls, values: Any) -> Any:
        for name in values if isinstance(values, dict) else ():
            if name not in cls.model_fields:
                remedy = suggest(name, cls.model_fields)
                raise PydanticCustomError("unknown", "unknown setting; {remedy}", {"name": name, "remedy": remedy})
        return values


def resolve(path: str | Path, info: ValidationInfo) -> Path:
    """A path as typed, made absolute against the configuration's folder."""
    folder: Path = info.context["folder"] if info.context else Path.cwd()
    return folder / os.path.expanduser(path)  # noqa: PTH111 - it leaves a ~name that is no user's as it is


def _refuse_address(value: Any) -> Any:
    if not isinstance(value, str | Path) or not value or looks_like_an_address(str(value)):
        raise ValueError("it must be a local path")
    return value


def _location(value: Any, info: ValidationInfo) -> Location:
    if isinstance(value, str) and re.fullmatch(r"s3://[\w.-]+(/.*)?", value):
        return Location.of(value).real()
    if not isinstance(value, str | Path) or not value or looks_like_an_address(str(value)):
        raise ValueError("it must be a local path or s3://bucket/key")
    return Location.of(str(resolve(value, info)))


def duration(value: Any) -> timedelta:
    if match := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhd])", str(value)):
        return timedelta(seconds=float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]])
    raise ValueError("it must be a number and a unit, such as 90s, 30m, 24h or 7d")


LocalPath = Annotated[Path, BeforeValidator(_refuse_address), AfterValidator(resolve)]
AnyPath = Annotated[Location, PlainValidator(_location), PlainSerializer(str)]
Duration = Annotated[timedelta, BeforeValidator(duration)]
Model = TypeVar("Model", bound=BaseModel)


def not_allowed(error: ErrorDetails, show: Callable[[Any], str] = repr) -> str:
    remedy = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if error["type"] in ("model_type", "dict_type"):
        remedy = "it should be a mapping of `name: value` lines"
    if error["type"] == "tuple_type":
        remedy = "it should be a list, with `- ` before each entry"
    return f"{show(error['input'])} is not allowed; {remedy}"


class SettingsFile:
    """A YAML file whose scalars stay text until a model gives them a type, so `007` and `no` survive."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Place, int] = {(): 1}
        try:
            with path.open("rb") as file:
                node = yaml.compose(file, yaml.SafeLoader)
            self.values = self._read(node, ()) if node else {}
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}") from None
        except yaml.reader.ReaderError as error:
            raise UsageError(f"{path} is not UTF-8 text at byte {error.position}; save it as UTF-8") from None
        except yaml.YAMLError as error:
            hint = "; put quotes around a value that begins with *" if "alias" in str(error) else ""
            raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}{hint}") from None
        except RecursionError:
            raise UsageError(f"{path} holds an alias that refers to itself; write the value out") from None

    def parse(self, model: type[Model], values: Any, place: Place = ()) -> Model:
        try:
            return model.model_validate(values, context={"folder": self.path.parent})
        except ValidationError as errors:
            error = errors.errors()[0]
        place += tuple(step for step in error["loc"] if step != "[key]")
        if error["type"] == "unknown":
            raise self.error((*place, error["ctx"]["name"]), error["msg"])
        if error["type"] == "missing":
            field = model.model_fields.get(str(error["loc"][0])) if len(error["loc"]) == 1 else None
            raise self.error(place, f"this setting is required; {(field and field.description) or 'add it'}")
        raise self.error(place, not_allowed(error))

    def choose(self, place: Place, name: str, choices: Iterable[str], what: str) -> None:
        if name not in choices:
            raise self.error(place, f"there is no {what} {name!r}; {suggest(name, choices)}")

    def take(self, values: dict[str, Any], place: Place, name: str, choices: Iterable[str], what: str) -> str:
        """Remove the setting that decides what the others may be."""
        if name not in values:
            raise self.error(place, f"add `{name}`; {suggest('', choices)}")
        self.choose((*place, name), value := str(values.pop(name)), choices, what)
        return value

    def where(self, place: Place) -> str:
        line = next(self._lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in self._lines)
        return f"{self.path.name} line {line}" + (f" ({'.'.join(map(str, place))})" if place else "")

    def error(self, place: Place, message: str) -> UsageError:
        return UsageError(f"{self.where(place)}: {message}")

    def _read(self, node: yaml.Node, place: Place) -> Any:
        if isinstance(node, yaml.SequenceNode):
            self._lines |= {(*place, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
            return [self._read(item, (*place, index)) for index, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            return node.value
        values: dict[str, Any] = {}
        for key, value in node.value:
            here = (*place, str(key.value))
            repeated = here in self._lines
            self._lines[here] = key.start_mark.line + 1
            if repeated:
                raise self.error(here, "this name is given twice; keep one")
            if key.tag.endswith(":merge") and isinstance(value, yaml.MappingNode):
                values = self._read(value, here) | values
            elif not value.tag.endswith(":null"):
                values[str(key.value)] = self._read(value, here)
        return values
