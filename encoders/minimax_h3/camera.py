"""A camera track, and the pose and intrinsics that each latent gets from it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from encoders.minimax_h3.arrays import open_arrays
from encoders.minimax_h3.clock import FPS, latent_count
from latentmill.errors import BadRow


@dataclass(frozen=True)
class Track:
    c2w: np.ndarray
    K: np.ndarray
    fps: float
    start: float

    @classmethod
    def read(cls, path: Path, clip_frames: int, clip_fps: float) -> "Track":
        with open_arrays(path, ["c2w", "K"], ["fps", "start"]) as file:
            arrays = {name: array.whole().astype(np.float64) for name, array in file.items()}
        c2w, K = arrays["c2w"], arrays["K"]
        if c2w.shape[1:] != (4, 4) or not len(c2w):
            raise BadRow(f"c2w is {list(c2w.shape)}; it must be [poses, 4, 4]")
        if K.shape != (3, 3) and (K.shape[1:] != (3, 3) or len(K) < len(c2w)):
            raise BadRow(f"K is {list(K.shape)}; it must be [3, 3], or [{len(c2w)}, 3, 3] with one for each pose")
        fps, start = arrays.get("fps", np.array(len(c2w) * clip_fps / clip_frames)), arrays.get("start", np.array(0))
        if fps.size != 1 or start.size != 1 or not (0 < fps.item() < np.inf and np.isfinite(start.item())):
            raise BadRow(f"fps is {fps} and start is {start}; each must be one number, and fps above 0")
        return cls(c2w, K, fps.item(), start.item())

    def picks(self, start: float, frames: int) -> np.ndarray:
        """The pose of each latent of a window that starts so many seconds into the clip."""
        latents = latent_count(frames)
        times = start + np.arange(latents) * (frames - 1) / (latents - 1) / FPS
        slack = 1e-6 * max(1, times[-1])  # a track's own numbers may be float32
        if self.start > start + slack:
            raise BadRow(f"it begins at {self.start:g} s, after the row's {start:g} s; start the row later")
        if (end := self.start + (len(self.c2w) - 1) / self.fps) < times[-1] - 1 / FPS - slack:
            raise BadRow(
                f"its last pose is at {end:.3f} s, but the last latent at {times[-1]:.3f} s; set an earlier end_frame"
            )
        return np.asarray(np.rint((times - self.start) * self.fps).clip(0, len(self.c2w) - 1), int)

    def tensors(self, start: float, frames: int, kept: tuple[float, float]) -> dict[str, np.ndarray]:
        """`kept` is the share of the picture's height and width that the centre cut keeps."""
        picks = self.picks(start, frames)
        c2w, K = self.c2w[picks], self.K.copy() if self.K.ndim == 2 else self.K[picks]
        for axis, share in enumerate(reversed(kept)):
            K[..., axis, axis] /= share
            K[..., axis, 2] = 0.5 + (K[..., axis, 2] - 0.5) / share
        _check_intrinsics(K.reshape(-1, 3, 3))
        _check_poses(c2w, picks)
        return {"camera_c2w": c2w.astype(np.float32), "camera_K": K.astype(np.float32)}


def _check_intrinsics(K: np.ndarray) -> None:
    if not np.isfinite(K).all():
        raise BadRow("K has NaN or infinity; correct it")
    for focal in (focal for focal in K[:, [0, 1], [0, 1]].flat if not 0 < np.float32(focal) <= 4):
        raise BadRow(
            f"a focal length is {focal:g} after the centre cut, outside (0, 4]; K must be divided by the picture's size"
        )
    if np.abs(K[:, [0, 1], [1, 0]]).max() > 1e-6:
        raise BadRow(f"K has a skew of {np.abs(K[:, [0, 1], [1, 0]]).max():g}; rectify the clip, and set that to 0")
    if np.abs(K[:, 2] - [0, 0, 1]).max() > 1e-6:
        raise BadRow(f"K's last row is {K[0, 2].tolist()}, not [0, 0, 1]; it may be transposed")


def _check_poses(c2w: np.ndarray, picks: np.ndarray) -> None:
    for number, pose in zip(picks, c2w, strict=True):
        if not np.isfinite(pose).all():
            raise BadRow(f"pose {number} has NaN or infinity; trim the row to where the track is sound")
        turn = pose[:3, :3]
        off = max(
            np.abs(turn.T @ turn - np.eye(3)).max(), abs(np.linalg.det(turn) - 1), np.abs(pose[3] - [0, 0, 0, 1]).max()
        )
        if off > 1e-4:
            raise BadRow(
                f"pose {number} is {off:.2g} from rigid, over 1e-4; it may turn and shift, but not scale or mirror"
            )
    if (farthest := np.abs(np.linalg.inv(c2w[0]) @ c2w).max()) > 20:
        raise BadRow(f"a pose lies {farthest:g} from the first, beyond ±20; scale the translations down")
