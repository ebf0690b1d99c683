"""The export `shadow-shards`: what SHADOW's trainer reads. docs/shadow.md has the format."""

import json
import os
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from encoders.shadow.checkpoint import TOKENIZER
from encoders.shadow.table import BITS
from latentmill.archives.names import split
from latentmill.encoder import Entry, Recipe
from latentmill.errors import UsageError
from latentmill.rows import Row
from latentmill.settings import LocalPath, Settings

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from encoders.shadow.encoder import Shadow

_VOCABULARY = 262_144
_WRITERS = min(8, os.cpu_count() or 1)  # deflating takes most of the time, and runs beside Python


class ShardOptions(Settings):
    to: LocalPath = Field(description="give the folder to write in")
    shard_tokens: PositiveInt = Field(4_000_000, description="close a shard when it has this many tokens")


class Shards:
    Options: ClassVar[type[Settings]] = ShardOptions
    clash: ClassVar[str] = "a video in an archive goes by its path there, so put them in different sets"

    def __init__(self, encoder: "Shadow", set: str, options: ShardOptions) -> None:
        self._checkpoint, self._set, self._shard_tokens = encoder.checkpoint, set, options.shard_tokens
        self.folder = options.to / set

    def recipe(self) -> Recipe:
        return Recipe(1, [self._checkpoint.describe(TOKENIZER)], {"shard_tokens": self._shard_tokens})

    def name(self, row: Row) -> str:
        return f"{self._set}/{_member(row)}"

    def write(self, entries: Iterable[Entry], folder: Path) -> None:
        tokenizer, writing = _tokenizer(self._checkpoint.path(TOKENIZER)), deque[Future[None]]()
        with ThreadPoolExecutor(_WRITERS) as writers:
            for number, shard in enumerate(_cut(entries, self._shard_tokens)):
                if len(writing) == _WRITERS:
                    writing.popleft().result()
                writing.append(writers.submit(self._shard, shard, folder / f"{self._set}_{number:05}", tokenizer))
            for future in writing:
                future.result()

    def _shard(self, entries: Sequence[Entry], stem: Path, tokenizer: "Tokenizer") -> None:
        """It holds one video's codes at a time, where `numpy.savez_compressed` would need them all."""
        shape, images, first_token = (sum(map(_tokens, entries)), BITS // 8), list[list[int]](), 0
        with (
            zipfile.ZipFile(stem.with_suffix(".npz"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as npz,
            stem.with_suffix(".jsonl").open("w", encoding="utf-8") as lines,
        ):
            with npz.open("codes.npy", "w", force_zip64=True) as codes:
                np.lib.format.write_array_header_1_0(codes, {"descr": "|u1", "fortran_order": False, "shape": shape})
                for entry in entries:
                    part, first_image = entry.read().part("codes"), len(images)
                    codes.write(part.tensors["codes"].tobytes())
                    images += [[first_token + first, *rest] for first, *rest in part.tensors["images"].tolist()]
                    first_token += _tokens(entry)
                    line = {
                        "id": self.name(entry.row),
                        "src": {"source": self._set, "member": _member(entry.row), "duration": part.meta["duration"]},
                        "images": list(range(first_image, len(images))),
                        "kind": "frame",
                        "times": part.meta["times"],
                        "texts": _texts(entry.row),
                    }
                    lines.write(json.dumps(line, ensure_ascii=False) + "\n")
            with npz.open("img.npy", "w", force_zip64=True) as img:
                np.save(img, np.array(images, np.int64))
        strings = chain.from_iterable(_strings(_texts(entry.row)) for entry in entries)
        np.savez_compressed(stem.with_suffix(".counts.npz"), counts=_count_tokens(strings, tokenizer))


def _cut(entries: Iterable[Entry], shard_tokens: int) -> Iterator[list[Entry]]:
    shard, tokens = [], 0
    for entry in entries:
        shard.append(entry)
        if (tokens := tokens + _tokens(entry)) >= shard_tokens:
            yield shard
            shard, tokens = [], 0
    if shard:
        yield shard


def _tokens(entry: Entry) -> int:
    return entry.shapes["codes"][0]


def _member(row: Row) -> str:
    return split(row.target)[1] or row.id


def _texts(row: Row) -> list[Any]:
    """A list's own column may be called `annotations` too, and hold anything."""
    records = row.fields.get("annotations")
    if records and isinstance(records, list) and all(isinstance(record, dict) for record in records):
        return records
    return [row.fields["text"]] if row.fields.get("text") else []


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


def _count_tokens(strings: Iterator[str], tokenizer: "Tokenizer") -> np.ndarray:
    counts = np.zeros(_VOCABULARY, np.int64)
    while batch := list(islice(strings, 1024)):
        encodings = tokenizer.encode_batch_fast(batch, add_special_tokens=False)
        np.add.at(counts, np.fromiter(chain.from_iterable(each.ids for each in encodings), np.int64), 1)
    return counts.astype(np.uint32)


def _tokenizer(path: Path) -> "Tokenizer":
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # it raises no narrower type
        raise UsageError(f"{path} is not a whole tokenizer ({error}); copy or download it again") from None
    if tokenizer.get_vocab_size() > _VOCABULARY:
        raise UsageError(f"{path} has over the {_VOCABULARY} tokens that shards count; use the released model's")
    # A saved tokenizer remembers how it was last called.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
