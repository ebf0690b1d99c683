"""What runs inside a device's worker: the only process that holds torch, CUDA and the model."""

import gc
import platform
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib import import_module
from importlib.metadata import version

from latentmill.encoder import Encoder, Staged
from latentmill.errors import UsageError
from latentmill.member import Part
from latentmill.scratch import Parcel


class _Loaded:
    def __init__(self, encoder: Encoder, name: str) -> None:
        import torch

        self.device = torch.device(name)
        # One thread runs the model, a batch at a time. The calling threads meanwhile bring in the
        # next batch on a stream of its own, and carry off the last one's results.
        self._compute, self._transfers = ThreadPoolExecutor(1), None
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
            self._compute.submit(torch.cuda.set_device, self.device).result()
            self._transfers = torch.cuda.Stream(self.device)
        self.model = self._compute.submit(encoder.load, self.device).result()

    def encode(self, parcels: Sequence[Parcel]) -> tuple[Sequence[Mapping[str, Part]], float]:
        return self._compute.submit(self._timed, self._stage(parcels)).result()

    def _stage(self, parcels: Sequence[Parcel]) -> list[Staged]:
        import torch

        batch = []
        if self._transfers:  # each thread starts on cuda:0, and would take memory there
            torch.cuda.set_device(self.device)
        with torch.cuda.stream(self._transfers) if self._transfers else nullcontext():
            for parts, arrays, notes in map(Parcel.unwrap, parcels):
                tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
                if self._transfers:
                    tensors = {k: t.pin_memory().to(self.device, non_blocking=True) for k, t in tensors.items()}
                batch.append(Staged(parts, tensors, notes))
        if self._transfers:
            self._transfers.synchronize()
        return batch

    def _timed(self, batch: Sequence[Staged]) -> tuple[Sequence[Mapping[str, Part]], float]:
        start = time.perf_counter()
        results = self.model.encode(batch)  # results are on the host, so the device has finished
        return results, time.perf_counter() - start


_loaded: _Loaded


def _import_torch() -> None:
    """A third of the import's time would go to looking for garbage among objects that live for ever."""
    gc.disable()
    import_module("torch")
    gc.freeze()
    gc.enable()


def choose(names: Sequence[str]) -> dict[str, str | None]:
    """The devices that the `devices` setting means on this machine, each with its card's UUID."""
    _import_torch()
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if list(names) == ["auto"]:
        names = gpus or ["cpu"]
    for name in names:
        if name not in (*gpus, "cpu"):
            raise UsageError(f"`devices` names {name}, but torch sees {', '.join(gpus) or 'no GPU'} here; use `auto`")
    return {name: str(torch.cuda.get_device_properties(name).uuid) if name in gpus else None for name in names}


def load(encoder: Encoder, name: str) -> tuple[int, dict[str, str]]:
    """The model's batch size, and a record of what it runs on."""
    _import_torch()
    import torch

    global _loaded
    _loaded = _Loaded(encoder, name)
    hardware = torch.cuda.get_device_name(name) if "cuda" in name else f"cpu {torch.backends.cpu.get_cpu_capability()}"
    libraries = {"av", "numpy", "torch"} | ({"transformers", "diffusers"} & set(sys.modules))
    environment = {"device": hardware, "python": platform.python_version()}
    return _loaded.model.max_batch, environment | {library: version(library) for library in sorted(libraries)}


def encode(parcels: Sequence[Parcel]) -> tuple[Sequence[Mapping[str, Part]], float]:
    """Each row's parts, and the seconds that the device worked."""
    return _loaded.encode(parcels)
