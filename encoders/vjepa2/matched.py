"""The export `matched-cache`: the file for each video that Elastic-Forcing trainers read."""

import hashlib
import json
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from encoders.vjepa2.cache_file import CacheFile, same_contents
from encoders.vjepa2.checkpoint import CONFIG, PROCESSOR
from encoders.vjepa2.geometry import choose_frames, spread
from latentmill.additions import Additions
from latentmill.ahead import ahead
from latentmill.archives.names import split
from latentmill.digest import canonical
from latentmill.encoder import Entry, Recipe
from latentmill.errors import BadRow, UsageError
from latentmill.rows import Row
from latentmill.sampling.numbers import whole
from latentmill.settings import LocalPath, Settings

if TYPE_CHECKING:
    from encoders.vjepa2.encoder import VJepa2

_WEIGHTS = "model.safetensors"
_PUBLISHED = Path(__file__).with_name("published.json")
_SAMPLINGS = {"last": "last_contiguous", "center": "center_contiguous", "uniform": "uniform"}


class CacheOptions(Settings):
    to: LocalPath = Field(description="give the folder to write in")
    contract: Literal["published"] | LocalPath = Field(
        description="give `published`, or a JSON file of the trainer's `feature` and `decoder` contracts"
    )


class MatchedCache:
    Options: ClassVar[type[Settings]] = CacheOptions

    def __init__(self, encoder: "VJepa2", set: str, options: CacheOptions) -> None:
        self._encoder, self._stated, self.folder = encoder, options.contract, options.to

    def recipe(self) -> Recipe:
        """Refuses contracts that say anything else of the numbers than the asset's settings do."""
        ours, stated = self._what_the_asset_is(), self._contracts
        differences = [
            f"{kind} {name} is {stated[kind][name]!r} in it and {value!r} in the asset"
            for kind, values in ours.items()
            for name, value in values.items()
            if canonical(stated[kind].get(name, value)) != canonical(value)  # 1.0 for 1 would change every key
        ]
        if differences:
            raise UsageError(
                f"the contract {self._stated} does not describe these features ({'; '.join(differences[:4])}); "
                "encode with the contract's settings, or state another"
            )
        return Recipe(1, [], stated)

    def name(self, row: Row) -> str:
        return str(row.fields.get("video_name") or posixpath.basename(split(row.target)[1] or row.target))

    def add(self, entries: Iterable[Entry], cache: Additions) -> Iterator[tuple[str, str]]:
        model = self._encoder.checkpoint.describe(_WEIGHTS).sha256

        def add_one(entry: Entry) -> tuple[str, str] | None:
            try:
                file = CacheFile(model, self._contracts, self._sample(entry))
                if not cache.has(file.name, entry.member):
                    self._refuse_other_decoding((member := entry.read()).meta["source"])
                    cache.add(file.name, entry.member, file.to_bytes(member.tensor("features")), same_contents)
            except ValueError as error:
                return entry.row.id, str(error)
            return None

        return filter(None, ahead(add_one, entries, 8))

    @cached_property
    def _contracts(self) -> dict[str, dict[str, Any]]:
        path = _PUBLISHED if self._stated == "published" else Path(self._stated)
        remedy = 'give `published`, or a file of {"feature": {"output_shape": …, …}, "decoder": {…}}'
        try:
            stated = json.loads(path.read_bytes())
            canonical(stated)
            return {
                "feature": {"output_shape": stated["feature"]["output_shape"], **stated["feature"]},
                "decoder": {**stated["decoder"]},
            }
        except (OSError, ValueError) as error:
            raise UsageError(f"the contract {path} cannot be read ({error}); {remedy}") from None
        except (KeyError, TypeError):
            raise UsageError(f"{path} holds no pair of contracts; {remedy}") from None

    @cached_property
    def _decodes_as_published(self) -> bool:
        """That PyAV ignores a stream's matrix, whichever file the contract that names it is in."""
        stated, published = self._contracts["decoder"], json.loads(_PUBLISHED.read_bytes())["decoder"]
        return all(stated.get(name) == published[name] for name in ("backend", "backend_version"))

    @cached_property
    def _length(self) -> int | None:
        """Of the videos that the trainer takes."""
        lengths = (contract.get("expected_source_frame_count") for contract in self._contracts.values())
        return next((length for length in lengths if type(length) is int), None)

    def _what_the_asset_is(self) -> dict[str, dict[str, Any]]:
        """In the contracts' own words. Those that name library versions are the user's to state."""
        chosen, sizes, checkpoint = self._encoder.options, self._encoder.sizes, self._encoder.checkpoint
        for unfit, what in [
            (chosen.precision != "float32", f"precision {chosen.precision}"),
            (chosen.sampling == "stride", "sampling stride"),
            (chosen.tokens == "mean", "tokens mean"),
            (list(checkpoint.tensor_files()) != [_WEIGHTS], f"a model without one {_WEIGHTS}"),
        ]:
            if unfit:
                raise UsageError(f"the matched cache cannot hold features made with {what}; use another encoder entry")
        tokens = chosen.tokens if isinstance(chosen.tokens, int) else sizes.tokens(chosen.frames)
        kept, length, span = spread(sizes.tokens(chosen.frames), tokens), chosen.source_frames or self._length, None
        with suppress(BadRow):
            span = [(frames := choose_frames(length, chosen))[0], frames[-1]] if length else None
        both = {"num_frames": chosen.frames, "output_dtype": "float32", "expected_source_frame_count": length}
        imagenet = (list(sizes.mean), list(sizes.std)) == ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        feature = {
            "crop_size": sizes.crop,
            "feature_dim": sizes.width,
            "frame_indices": span,
            "frame_sampling": _SAMPLINGS[chosen.sampling],
            "interpolation": "bilinear_antialias",
            "layer_index": chosen.layer,
            "model_config_sha256": checkpoint.describe(CONFIG).sha256,
            "normalization": "imagenet_default" if imagenet else "custom",
            "num_tokens": tokens,
            "output_shape": [tokens, sizes.width],
            "processor_config_sha256": checkpoint.describe(PROCESSOR).sha256,
            "resize_short_side": sizes.short_side,
            "token_indices_sha256": hashlib.sha256(kept.astype("<i8").tobytes()).hexdigest(),
            "token_sampling": "uniform_linspace_round",
        }
        decoder = {"expected_frame_indices": span, "selection": _SAMPLINGS[chosen.sampling], "pixel_format": "rgb24"}
        return {"feature": both | feature, "decoder": both | decoder | {"output_range": [0.0, 1.0]}}

    def _sample(self, entry: Entry) -> dict[str, Any]:
        if entry.shares_name:
            raise ValueError(f"another row is called {self.name(entry.row)!r} too; give each its own video_name")
        sample: dict[str, Any] = dict.fromkeys(["sample_id", "video_name"], self.name(entry.row))
        for name, found in zip(
            ["video_size_bytes", "video_mtime_ns"], entry.size_and_mtime or (None, None), strict=True
        ):
            if isinstance(value := entry.row.fields.get(name, found), float) and value > 2**53:
                raise ValueError(f"its {name} {value!r} has lost digits as a fraction; write it as a whole number")
            sample[name] = value and whole(f"its {name}", value)
        return sample

    def _refuse_other_decoding(self, source: Mapping[str, Any]) -> None:
        """The trainer takes the whole file's stored pixels, as plain PyAV gives them."""
        frames, wanted = source["frames"], self._length
        unlike = [f"it is {how}" for how in source["changes"]]
        if frames != (wanted or frames) or frames < self._encoder.options.frames:
            unlike.append(f"it has {frames} frames and not {wanted or self._encoder.options.frames}")
        if self._decodes_as_published and source["matrix"] not in ("BT.601", None):
            unlike.append(f"its colours were converted by {source['matrix']}, which `color_matrix: bt601` changes")
        if unlike:
            raise ValueError(f"the trainer would decode it differently: {', and '.join(unlike)}")
