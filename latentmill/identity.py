"""What one row's member is made of, and so what it is called."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from latentmill.contract import Contract, member_key
from latentmill.dropped import Dropped
from latentmill.encoder import Encoder, Inputs
from latentmill.errors import RowError
from latentmill.files import File
from latentmill.media_root import MediaRoot, not_there
from latentmill.member import Part
from latentmill.rows import Row


@dataclass(frozen=True)
class Identity:
    inputs: Mapping[str, Inputs]
    files: Mapping[str, File]  # by their paths as the row writes them
    digests: Mapping[str, str]
    gone: Sequence[str]  # of those paths; such a file is known only from the manifest

    @property
    def media_gone(self) -> bool:
        return bool(self.gone)

    @property
    def key(self) -> str:
        return member_key(self.digests)

    @property
    def costly(self) -> list[str]:
        """A part that needs neither the model nor a file costs less to make than to read from another member."""
        return [name for name, inputs in self.inputs.items() if inputs.needs_model or inputs.files]

    def read_by(self, parts: Iterable[str]) -> dict[str, File]:
        return {path: self.files[path] for name in parts for path in self.inputs[name].files}

    def to_make(self, at_hand: Container[str]) -> list[str]:
        """A row can have the same part twice, and then only the first is made."""
        first = {digest: name for name, digest in reversed([*self.digests.items()]) if name not in at_hand}
        return [name for name in self.digests if name in first.values()]

    def with_repeats(self, parts: Mapping[str, Part]) -> dict[str, Part]:
        held = {self.digests[name]: name for name in parts}
        return {
            name: parts.get(name) or parts[held[digest]].renamed(held[digest], name)
            for name, digest in self.digests.items()
        }


@dataclass(frozen=True)
class Identifier:
    encoder: Encoder
    contract: Contract
    media: MediaRoot
    dropped: Dropped

    def identify(
        self, row: Row, before: Iterable[File], seen: dict[str, File], sha256: Callable[[str, str], str]
    ) -> Identity:
        """Hash the row's files, unless their stamps are as before. `seen` is filled even if that fails."""
        inputs = self.encoder.parts(row)
        known, gone = {file.path: file for file in before}, list[str]()
        for written, path in _paths(row, inputs).items():
            seen[written] = File(path, self.media.stamp(path))
            if not seen[written].stamp:
                gone.append(written)
                known[path] = known.get(path) or self.dropped.file(row.id, path)
            seen[written] = self.media.hashed(seen[written], known.get(path), sha256)
        for file in seen.values():
            if not file.sha256:
                raise not_there(file.path)
        return Identity(inputs, seen, self._digests(row, inputs, seen.values()), gone)

    def paths(self, row: Row) -> list[str]:
        """The files that a row reads, from the set's root. Opens none."""
        try:
            return list(_paths(row, self.encoder.parts(row)).values())
        except RowError:
            return []

    def key(self, row: Row, files: Iterable[File]) -> str:
        """If its files are these. Opens none."""
        return member_key(self._digests(row, self.encoder.parts(row), files))

    def _digests(self, row: Row, inputs: Mapping[str, Inputs], files: Iterable[File]) -> dict[str, str]:
        known = {file.path: file.sha256 for file in files}
        hashes = {written: known.get(path) for written, path in _paths(row, inputs).items()}
        return {name: self.contract.part_digest(name, part, hashes, row.pixel_aspect) for name, part in inputs.items()}


def _paths(row: Row, inputs: Mapping[str, Inputs]) -> dict[str, str]:
    return {path: row.from_root(path) for part in inputs.values() for path in part.files}
