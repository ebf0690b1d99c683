"""The stamps of objects: their size and ETag."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, takewhile

import numpy as np

from latentmill.ahead import TRANSFERS, ahead
from latentmill.s3.client import NoBucket, Refused, page, request, split

_PAGE = 1000
_WORTH_A_PAGE = 8  # keys; a page costs about as much as a dozen requests for one
_LONGEST_KEY = 1024  # bytes
_AFTER_ALL = "\U0010ffff"


def stamp(address: str) -> str | None:
    bucket, key = split(address)
    with suppress(NoBucket):
        if _can_be(key) and (found := request("head_object", bucket, Key=key)):
            return _stamp(found["ContentLength"], found["ETag"])
    return None


@dataclass(frozen=True)
class _Page:
    """All objects whose keys are past `after` and up to `last`. Arrays take a third of the room of a dictionary."""

    after: str
    last: str
    keys: np.ndarray
    stamps: np.ndarray

    def stamp(self, key: str) -> str | None:
        at = self.keys.searchsorted(wanted := key.encode())
        return self.stamps[at].decode() if at < len(self.keys) and self.keys[at] == wanted else None


class Listings:
    """Stamps of many objects, from pages of a listing that are kept. Pages without a wanted key are leapt over."""

    def __init__(self) -> None:
        self._pages = defaultdict[str, list[_Page]](list)  # by bucket

    def stamps(self, addresses: Iterable[str], more_to_come: bool) -> dict[str, str | None]:
        """As they were when their page was first read."""
        wanted, found = defaultdict[str, dict[str, str]](dict), dict[str, str | None]()
        for address in addresses:
            bucket, key = split(address)
            wanted[bucket][address] = key
        for bucket, keys in wanted.items():
            stamps = self._in_bucket(bucket, sorted({key for key in keys.values() if _can_be(key)}), more_to_come)
            found |= {address: stamps.get(key) for address, key in keys.items()}
        return found

    def _in_bucket(self, bucket: str, keys: list[str], more_to_come: bool) -> dict[str, str | None]:
        found = _from_pages(known := self._pages[bucket], keys)

        def learn(pages: Iterable[_Page]) -> list[str]:
            known.extend(pages := list(pages))
            found.update(_from_pages(pages, keys))
            return [key for key in keys if key not in found]

        if len(unknown := learn([])) > 1:
            prefix = _shared_folder(keys[0], keys[-1])
            with suppress(Refused, NoBucket):  # credentials may be allowed to read, and not to list
                if not known:
                    unknown = learn(filter(None, [_page(bucket, prefix, "")]))
                length = max(_PAGE, -(-len(unknown) // TRANSFERS))
                stretches = [unknown[start : start + length] for start in range(0, len(unknown), length)]
                unknown = learn(
                    chain.from_iterable(
                        ahead(partial(_scan, bucket, prefix, 0 if more_to_come else _WORTH_A_PAGE), stretches)
                    )
                )
        return found | dict(zip(unknown, ahead(partial(_if_allowed, bucket), unknown), strict=True))


def _if_allowed(bucket: str, key: str) -> str | None:
    """One forbidden object must not keep a shard from being planned. A row that needs it meets the refusal itself."""
    with suppress(Refused):
        return stamp(f"s3://{bucket}/{key}")
    return None


def _scan(bucket: str, prefix: str, least: int, keys: Sequence[str]) -> list[_Page]:
    """Until a page answers for fewer than `least` keys."""
    pages, last = list[_Page](), ""
    while (at := bisect_right(keys, last)) < len(keys) and (found := _page(bucket, prefix, max(last, keys[at][:-1]))):
        pages.append(found)
        if bisect_right(keys, last := found.last) - at < least:
            break
    return pages


def _page(bucket: str, prefix: str, after: str) -> _Page | None:
    """MinIO can end a listing too soon if that starts after some key, so only one from the top has a sure end."""
    answer = page(bucket, prefix, **({"StartAfter": after} if after else {}))
    objects, whole = answer["Contents"], not after and not answer.get("IsTruncated")
    if not (objects or whole):
        return None
    keys = np.array([each["Key"].encode() for each in objects], "S")
    stamps = np.array([_stamp(each["Size"], each["ETag"]) for each in objects], "S")
    return _Page(after or prefix, prefix + _AFTER_ALL if whole else objects[-1]["Key"], keys, stamps)


def _from_pages(pages: Iterable[_Page], keys: Sequence[str]) -> dict[str, str | None]:
    """Of those keys that these pages answer for."""
    return {key: p.stamp(key) for p in pages for key in keys[bisect_right(keys, p.after) : bisect_right(keys, p.last)]}


def _shared_folder(key: str, other: str) -> str:
    steps = zip(key.split("/")[:-1], other.split("/")[:-1], strict=False)
    return "".join(f"{step}/" for step, _ in takewhile(lambda both: both[0] == both[1], steps))


def _can_be(key: str) -> bool:
    return 0 < len(key.encode()) <= _LONGEST_KEY and not key.endswith("/")


def _stamp(size: int, etag: str) -> str:
    return f"{size}:" + etag.strip('"')
