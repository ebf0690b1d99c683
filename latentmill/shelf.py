"""What the store already holds under a contract, in any set, so that nothing is encoded twice."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from latentmill.contract import member_key
from latentmill.errors import DamagedMember
from latentmill.member import Member, Part
from latentmill.store import ContractFolder, Store


class Shelf:
    def __init__(self, store: Store, own: ContractFolder) -> None:
        self._own = own
        self._folders = [own, *(folder for folder in store.everywhere(own.id) if folder != own)]
        self._recorded: list[Mapping[str, str]] = []
        self._claimed: set[str] = set()
        self._released = threading.Condition()

    def has_member(self, key: str) -> bool:
        return any(folder.has_member(key) for folder in self._folders)

    def adopt(self, key: str) -> Member | None:
        """A sound member with this key, listed or not, linked here if it lay in another set."""
        folder, member = self._find(key)
        if member and folder != self._own:
            folder.storage.link(folder.member_name(key), self._own.member_name(key), bytes(member.data))
        if member:
            self._index(member, key)
        return member

    def has_parts(self, digests: Mapping[str, str]) -> set[str]:
        return {name for name in digests if any(map(self.has_member, self._holders(digests, name)))}

    def parts(self, digests: Mapping[str, str], names: Iterable[str]) -> dict[str, Part]:
        """Those of these parts of a member that other sound members hold."""
        found, read = {}, cache(lambda key: self._find(key)[1])
        for name in names:
            if member := next(filter(None, map(read, self._holders(digests, name))), None):
                held = next(held for held, its in member.digests.items() if its == digests[name])
                found[name] = member.part(held).renamed(held, name)
        return found

    def add(self, member: Member) -> None:
        key = member_key(member.digests)
        self._index(member, key)  # first, so that a kill leaves no member whose parts cannot be found
        self._own.storage.write(self._own.member_name(key), bytes(member.data))

    def record_environment(self, environment: Mapping[str, str]) -> None:
        if environment not in self._recorded:
            self._own.record_environment(environment)
            self._recorded.append(environment)

    @contextmanager
    def claim(self, digests: Iterable[str]) -> Iterator[Callable[[Iterable[str]], None]]:
        """Wait until no other row of this run is making these parts. Gives a way to let some go early."""
        mine = set(digests)

        def release(some: Iterable[str]) -> None:
            with self._released:
                some = mine.intersection(some)
                mine.difference_update(some)
                self._claimed -= some
                self._released.notify_all()

        with self._released:
            self._released.wait_for(lambda: self._claimed.isdisjoint(mine))
            self._claimed |= mine
        try:
            yield release
        finally:
            release(mine)

    def _find(self, key: str) -> tuple[ContractFolder, Member | None]:
        for folder in self._folders:
            if folder.has_member(key):
                try:
                    return folder, folder.member(key)
                except DamagedMember:
                    if folder == self._own:  # members are only ever created, so make way
                        folder.storage.delete(folder.member_name(key))
        return self._own, None

    def _holders(self, digests: Mapping[str, str], name: str) -> Iterator[str]:
        """A member's only part is found by the member's key, so it has no holders."""
        if len(digests) > 1:
            for folder in self._folders:
                yield from folder.holders(digests[name])

    def _index(self, member: Member, key: str) -> None:
        """The manifests will not do for this: a moved file's row can leave its shard before another shard is run."""
        if len(digests := member.digests) > 1:
            for digest in set(digests.values()):
                self._own.add_holder(digest, key)
