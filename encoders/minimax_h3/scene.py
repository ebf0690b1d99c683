"""The CPU's share of each part of a member."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from encoders.minimax_h3 import clock
from encoders.minimax_h3.camera import Track
from encoders.minimax_h3.fields import MOST_IMAGES, MOST_VIDEOS, Fields
from encoders.minimax_h3.footage import Footage, Target, aligned, free
from encoders.minimax_h3.framing import PATCH, Canvases
from encoders.minimax_h3.mask import given_patches
from encoders.minimax_h3.parts import PROMPT, TARGET, Notes, header, observation_part
from latentmill.encoder import Prepared
from latentmill.errors import BadRow
from latentmill.member import Part
from latentmill.rows import Row


@dataclass
class Scene:
    """A row's files, each opened only if a wanted part reads it."""

    row: Row
    files: Mapping[str, Path]
    canvases: Canvases
    most: int

    def __post_init__(self) -> None:
        self.fields, self._observed = Fields.of(self.row), dict[int, Footage]()

    def prepare(self, parts: Collection[str]) -> Prepared:
        # These come first, since they can refuse the row for less than it costs to decode it.
        makers = {"header": self._header, "window": self._window, "observations": self._observations}
        makers |= {"camera": self._camera, "mask": self._mask}
        finished = {name: make() for name, make in makers.items() if name in parts}
        arrays, references, held, pictures = {}, [], set(), {}
        if TARGET in parts:
            [arrays[TARGET]] = self.target.footage.draw(self.target.footage.held(self.target.frames))
            pictures = _shown(arrays[TARGET], finished.get("mask"))
        for number, observation in enumerate(self.fields.observations):
            if (name := observation_part(number)) not in parts and PROMPT not in parts:
                continue
            footage, still = self.observation(number), self.observation(number).still
            for_vae = footage.held(1 if still else clock.read_frames(len(footage.slots)))
            # An aligned still travels as the shortest video, of which the text encoder sees two frames.
            for_text = footage.held(1 + observation.aligned) if still else footage.slots[:: clock.TEXT_STRIDE]
            with self._blaming(number):
                frames, seen = footage.draw(for_vae if name in parts else [], for_text if PROMPT in parts else [])
            if name in parts:
                arrays[name] = frames
                held |= {name} if still and observation.aligned else set()
            if PROMPT in parts:
                references.append(seen)
            pictures[f"observation {number}"] = (frames if name in parts else seen)[0]
        return Prepared(arrays, Notes(self.fields.text, references, held), finished, pictures)

    @cached_property
    def target(self) -> Target:
        return Target.of(self.row, self.files[self.row.target], self.canvases, self.most)

    def observation(self, number: int) -> Footage:
        if number not in self._observed:
            observation = self.fields.observations[number]
            path, target = self.files[observation.media], self.target if observation.aligned else None
            with self._blaming(number):
                footage = aligned(target, path) if target else free(self.row, path, self.canvases, self.most)
            self._observed[number] = footage
        return self._observed[number]

    def _header(self) -> Part:
        return Part(meta=header(self.row, self.fields))

    def _window(self) -> Part:
        target = self.target
        seconds = {"clip": target.stretch.video.duration, "start": target.start, "window": target.frames / clock.FPS}
        meta = {"latent_frames": target.footage.latents, "canvas": list(target.footage.canvas)}
        return Part(meta=meta | {f"{name}_seconds": round(value, 3) for name, value in seconds.items()})

    def _observations(self) -> Part:
        described: list[dict[str, Any]] = []
        for number, observation in enumerate(self.fields.observations):
            frames, own = observation.frames, self.observation(number).latents
            if frames == "all":
                frames = tuple(range(min(own, self.target.footage.latents)))
            elif frames is not None and (len(frames) != own or max(frames) >= self.target.footage.latents):
                with self._blaming(number):
                    raise BadRow(
                        f"frames is {list(frames)}, but it must have a number below {self.target.footage.latents} "
                        f'for each of the observation\'s latents ({own}); correct it, or write "all"'
                    )
            described.append({"frames": frames, "degree": observation.degree, "boxes": observation.boxes})
        stills = [footage.still for footage in self._observed.values()]
        for kind, count, most in (
            ("images", stills.count(True), MOST_IMAGES),
            ("videos", stills.count(False), MOST_VIDEOS),
        ):
            if count > most:
                raise BadRow(f"{count} observations are {kind}, and the checkpoint takes at most {most}; remove some")
        return Part(meta={"observations": described})

    def _camera(self) -> Part:
        target, path = self.target, str(self.fields.camera)
        cut, video = target.footage.clip, target.stretch.video
        with _about(f"camera {path!r}"):
            track = Track.read(self.files[path], len(video), video.fps)
            return Part(
                track.tensors(target.start, target.frames, (cut.height / video.height, cut.width / video.width))
            )

    def _mask(self) -> Part:
        target, path = self.target, str(self.fields.known_mask)
        with _about(f"known_mask {path!r}"):
            return Part(
                {"known_degrees": given_patches(self.fields, self.files[path], target).astype(np.float16).ravel()}
            )

    def _blaming(self, number: int) -> Any:
        return _about(f"observation {number} ({self.fields.observations[number].media!r})")


@contextmanager
def _about(what: str) -> Iterator[None]:
    try:
        yield
    except BadRow as error:
        raise BadRow(f"{what}: {error}") from None


def _shown(frames: np.ndarray, mask: Part | None) -> dict[str, np.ndarray]:
    """A few frames of the target, with the patches that are to be generated in magenta."""
    spans, pictures = clock.spans(clock.latent_count(len(frames))), {}
    for latent in np.linspace(0, len(spans) - 1, 4).round().astype(int):
        picture = pictures[f"latent {latent}"] = frames[spans[latent][-1]].copy()
        if mask:
            given = mask.tensors["known_degrees"].reshape(len(spans), len(picture) // PATCH, -1)[latent]
            hidden = given.repeat(PATCH, 0).repeat(PATCH, 1) == 0
            picture[hidden] = picture[hidden] // 2 + np.array([127, 0, 127], np.uint8)
    return pictures
