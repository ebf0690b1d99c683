"""A checkpoint's files, in a folder or on the Hugging Face Hub: their hashes first, their bytes later."""

import contextlib
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo
from safetensors import SafetensorError, safe_open

from latentmill import files
from latentmill.digest import digest
from latentmill.errors import MachineFault, UsageError
from latentmill.progress import Progress
from latentmill.settings import resolve


def _folder_or_hub_name(model: str, info: ValidationInfo) -> str:
    folder = resolve(model, info)
    return model if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) and not folder.parent.is_dir() else str(folder)


ModelName = Annotated[str, AfterValidator(_folder_or_hub_name)]


@dataclass(frozen=True)
class WeightFile:
    checkpoint: "Checkpoint"
    name: str
    sha256: str
    download_bytes: int = 0  # 0 once it is on this machine

    @classmethod
    def local(cls, name: str, path: Path) -> "WeightFile":
        """A file of the user's own. It counts under `name`, so moving or renaming it changes nothing."""
        return cls(Checkpoint(str(path.parent)), name, _sha256_once(path))


@dataclass(frozen=True)
class Checkpoint:
    """`model` is an absolute folder or a hub name. The hub is asked only for what is not cached."""

    model: str

    def describe(self, name: str) -> WeightFile:
        """A file's hash. The hub knows that of a large file, so a plan or a run may never need its bytes."""
        if not self._on_disk(name):
            from huggingface_hub import get_hf_file_metadata, hf_hub_url

            with self._asking_the_hub(name):
                remote = get_hf_file_metadata(hf_hub_url(self.model, name, revision=self._revision()))
            if remote.etag and remote.size and len(remote.etag) == 64:
                return WeightFile(self, name, remote.etag, remote.size)
        return WeightFile(self, name, _sha256_once(self.path(name)))

    def has(self, name: str) -> bool:
        """For a small file, which it fetches. The cache remembers that the hub has none, too."""
        if Path(self.model).is_absolute():
            return Path(self.model, name).is_file()
        from huggingface_hub import hf_hub_download, is_offline_mode, try_to_load_from_cache
        from huggingface_hub.errors import RemoteEntryNotFoundError

        # Offline, a cache that was filled whole has no record of the files that do not exist.
        if (cached := try_to_load_from_cache(self.model, name)) is not None or is_offline_mode():
            return isinstance(cached, str)
        with self._asking_the_hub(name), contextlib.suppress(RemoteEntryNotFoundError):
            return bool(hf_hub_download(self.model, name, revision=self._revision()))
        return False

    def tensor_files(self, stem: str = "model", needed: Callable[[str], bool] = lambda name: True) -> list[str]:
        """One file, or those of an index's several that hold a needed tensor."""
        single, index = Path(f"{stem}.safetensors"), f"{stem}.safetensors.index.json"
        if Path(self.model).is_absolute() or not self._on_disk(index):  # a cached index spares asking the hub
            try:
                return [self.describe(str(single)).name]
            except UsageError as missing:
                try:
                    self.describe(index)
                except UsageError:
                    raise missing from None
        files = self.read_json(index)["weight_map"]
        return sorted({str(single.with_name(file)) for name, file in files.items() if needed(name)})

    def shapes(self) -> dict[str, list[int]]:
        """Of every tensor. It downloads no more than the files' headers."""
        shapes: dict[str, list[int]] = {}
        for name in self.tensor_files():
            if path := self._on_disk(name):
                shapes |= {key: shape for key, (_, shape) in tensor_headers(path).items()}
                continue
            from huggingface_hub import parse_safetensors_file_metadata

            with self._asking_the_hub(name):
                tensors = parse_safetensors_file_metadata(self.model, name, revision=self._revision()).tensors
            shapes |= {key: tensor.shape for key, tensor in tensors.items()}
        return shapes

    def read_json(self, name: str) -> Any:
        self.describe(name)
        try:
            return json.loads(self.path(name).read_bytes())
        except ValueError as error:
            raise UsageError(f"{name} of model {self.model!r} is not JSON ({error}); copy it again") from None

    def path(self, name: str, progress: Progress | None = None) -> Path:
        """Where the file lies, after downloading it if need be."""
        if path := self._on_disk(name):
            return path
        from huggingface_hub import hf_hub_download
        from tqdm import tqdm

        class Bar(tqdm):  # type: ignore[misc]
            def __init__(self, *, total: int | None = None, initial: int = 0, **_: Any) -> None:
                super().__init__(total=total, initial=initial, file=io.StringIO())

            def display(self, *_: Any, **__: Any) -> None:
                if progress and self.total:
                    progress.show(f"{name}, MB", self.n // 10**6, self.total // 10**6)

        try:
            return Path(hf_hub_download(self.model, name, revision=self._revision(), tqdm_class=Bar))
        except Exception as error:
            raise MachineFault(f"downloading {name} of {self.model} failed ({_gist(error)}); run again") from None

    def _revision(self) -> str | None:
        """The commit that is cached. Asking for the newest would mix two, and hide the cached one's files."""
        from huggingface_hub.constants import HF_HUB_CACHE

        main = Path(HF_HUB_CACHE, f"models--{self.model.replace('/', '--')}", "refs", "main")
        return main.read_text() if main.exists() else None

    @contextlib.contextmanager
    def _asking_the_hub(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the hub's client raises many unrelated types
            raise UsageError(
                f"{name} of model {self.model!r} cannot be had from the Hugging Face Hub ({_gist(error)}); "
                "check the name and the connection, or set `model` to a folder"
            ) from None

    def _on_disk(self, name: str) -> Path | None:
        folder = Path(self.model)
        if not folder.is_absolute():
            from huggingface_hub import try_to_load_from_cache

            cached = try_to_load_from_cache(self.model, name)
            return Path(cached) if isinstance(cached, str) else None
        if not (folder / name).is_file():
            problem = f"has no {name}" if folder.is_dir() else "does not exist"
            raise UsageError(f"the model folder {folder} {problem}; set `model` to a checkpoint's folder or hub name")
        return folder / name


def download(weights: Iterable[WeightFile], progress: Progress) -> None:
    """Those that are not on this machine, saying so first."""
    for file in weights:
        if count := file.download_bytes:
            size = f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
            progress.say(f"Downloading {file.name} of {file.checkpoint.model} ({size}) from Hugging Face")
            file.checkpoint.path(file.name, progress)


def refuse_changed(weights: Iterable[WeightFile]) -> None:
    """For a model that loads a checkpoint's files later than the run checked them."""
    for file in weights:
        if file.checkpoint.describe(file.name).sha256 != file.sha256:
            raise MachineFault(f"{file.name} of {file.checkpoint.model} changed during the run; run again")


@contextlib.contextmanager
def reading_tensors(path: Path) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise UsageError(f"{path} is not a whole safetensors file ({error}); copy or download it again") from None


def tensor_headers(path: Path) -> dict[str, tuple[str, list[int]]]:
    """Each tensor's type, such as F32, and its shape."""
    with reading_tensors(path), safe_open(path, "np") as file:
        tensors = {name: file.get_slice(name) for name in file.offset_keys()}
        return {name: (tensor.get_dtype(), tensor.get_shape()) for name, tensor in tensors.items()}


def _sha256_once(path: Path) -> str:
    """A file's hash, remembered in the user's cache for as long as its stamp holds."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    note = cache / "latentmill" / "weights" / digest([str(path.resolve()), files.stamp(path)])
    with contextlib.suppress(OSError):
        if len(known := note.read_text()) == 64:
            return known
    sha256 = files.sha256(path)
    with contextlib.suppress(OSError):  # a read-only home only costs time
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(sha256)
    return sha256


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
