"""From frames to codes. Frames of one size go through the tower together, whichever videos they are from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from encoders.shadow.table import Table
from encoders.shadow.tower import Tower
from latentmill.encoder import Staged
from latentmill.member import Part
from latentmill.progress import still_working

# To one pass. A GPU needs about 2 GB for it. A CPU gains nothing from more.
_PIXELS = {"cuda": 1 << 24, "cpu": 1 << 20}


class Codes:
    def __init__(self, tower: Tower, table: Table, device: torch.device, budget: int) -> None:
        self.max_batch = 1 if device.type == "cpu" else 16 * 140 // budget
        self._tower, self._pixels = tower, _PIXELS[device.type]
        self._table, self._mean = (torch.from_numpy(array).to(device) for array in (table.W, table.pic_mu))

    @torch.inference_mode()
    def encode(self, batch: Sequence[Staged]) -> list[Mapping[str, Part]]:
        alike, parts = defaultdict[tuple[int, ...], list[int]](list), {}
        for number, row in enumerate(batch):
            alike[row.tensors["frames"].shape[1:3]].append(number)
        for (height, width), numbers in alike.items():
            videos = [batch[number].tensors["frames"] for number in numbers]
            passes = [self._pass(frames) for frames in torch.cat(videos).split(-(-self._pixels // (height * width)))]
            ends = np.cumsum([len(video) for video in videos[:-1]], dtype=int)
            codes, finite = (np.split(np.concatenate(each), ends) for each in zip(*passes, strict=True))
            for n, number in enumerate(numbers):
                parts[number] = _part(codes[n], bool(finite[n].all()), *batch[number].notes)
        return [{"codes": parts[number]} for number in range(len(batch))]

    def _pass(self, frames: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Each frame's codes, and whether its tokens were finite."""
        still_working()
        tokens = self._tower(frames)
        return sign_codes(tokens, self._mean, self._table), tokens.isfinite().flatten(1).all(1).cpu().numpy()


def sign_codes(tokens: Tensor, mean: Tensor, table: Tensor) -> np.ndarray:
    return np.packbits(((F.normalize(tokens, dim=-1) - mean) @ table >= 0).cpu().numpy(), axis=-1)


def _part(codes: np.ndarray, finite: bool, picture: Sequence[int], meta: Mapping[str, object]) -> Part:
    frames, tokens, width = codes.shape
    images = np.array([[frame * tokens, tokens, *picture] for frame in range(frames)], np.int64)
    return Part({"codes": codes.reshape(-1, width), "images": images}, meta, finite)
