"""Storage in an S3 bucket: one conditional request for each write."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from latentmill.errors import MachineFault, UsageError
from latentmill.s3.client import SCHEME, Refused, pages, request
from latentmill.store.storage import Blob, Follow, Stored


@dataclass(frozen=True)
class BucketStorage:
    bucket: str
    prefix: str  # empty, or ending in /

    def locate(self, name: str) -> str:
        return f"{SCHEME}{self.bucket}/{self.prefix}{name}".rstrip("/")

    def stat(self, name: str) -> str | None:
        answer = request("head_object", self.bucket, Key=self.prefix + name)
        return answer["ETag"] if answer else None

    def list(self, folder: str) -> Iterator[str]:
        return (stored.name for stored in self.scan(folder))

    def leaves(self, folder: str) -> Iterator[tuple[str, Iterable[str]]]:
        return ((steps[0], steps[1:]) for name in self.list(folder) if len(steps := name.split("/")) == 2)

    def scan(self, folder: str, deep: bool = True, wanted: Callable[[str], bool] = bool) -> Iterator[Stored]:
        below = self._below(folder)
        for page in pages(self.bucket, below, **({} if deep else {"Delimiter": "/"})):
            for each in page["Contents"]:
                name = each["Key"].removeprefix(below)
                if name and not name.endswith("/") and "/." not in f"/{name}" and wanted(name):
                    yield Stored(name, each["Size"], each["ETag"])

    def folders(self, folder: str) -> Iterator[str]:
        below = self._below(folder)
        for page in pages(self.bucket, below, Delimiter="/"):
            yield from (each["Prefix"][len(below) : -1] for each in page["CommonPrefixes"])

    def read(self, name: str, last: int | None = None) -> Blob | None:
        try:
            span = {"Range": f"bytes=-{last}"} if last else {}
            answer = request("get_object", self.bucket, Key=self.prefix + name, **span)
        except Refused as error:
            if error.code == "InvalidRange":  # it is empty
                return self.read(name)
            raise
        return Blob(answer["Body"], answer["ETag"]) if answer else None

    def view(self, name: str, size: int | None = None, follow: Follow | None = None) -> memoryview | None:
        return memoryview(blob.data) if (blob := self.read(name)) else None

    def write(self, name: str, data: bytes, replacing: str | None = None) -> bool:
        if not self._honours_conditions:
            raise UsageError(
                f"the server of {self.locate('')} does not honour If-None-Match and If-Match on writes, so runs "
                "could undo each other's work; upgrade it, or keep the store in a folder"
            )
        return self._put(name, data, replacing)

    def link(self, source: str, name: str, data: bytes) -> None:
        self.write(name, data)

    def delete(self, name: str) -> None:
        request("delete_object", self.bucket, Key=self.prefix + name)

    def clear(self, folder: str) -> None:
        keys = ({"Key": each["Key"]} for page in pages(self.bucket, self._below(folder)) for each in page["Contents"])
        while some := [*islice(keys, 1000)]:
            answer = request("delete_objects", self.bucket, Delete={"Objects": some, "Quiet": True}) or {}
            for error in answer.get("Errors", ()):
                raise MachineFault(f"S3 did not delete {error['Key']} ({error['Code']}); check the AWS credentials")

    def leftovers(self, folder: str) -> Iterator[Stored]:
        """Multipart uploads, which come from tools that copy a store. A first page is enough for one pass."""
        with suppress(Refused):  # it takes a permission that nothing else needs
            answer = request("list_multipart_uploads", self.bucket, Prefix=self._below(folder)) or {}
            for upload in answer.get("Uploads", ()):
                yield Stored(upload["Key"].removeprefix(self.prefix), 0, upload["UploadId"])

    def discard(self, leftover: Stored) -> None:
        request("abort_multipart_upload", self.bucket, Key=self.prefix + leftover.name, UploadId=leftover.tag)

    def _below(self, folder: str) -> str:
        return f"{self.prefix}{folder}/" if folder else self.prefix

    def _put(self, name: str, data: bytes, replacing: str | None) -> bool:
        condition = {"IfMatch": replacing} if replacing else {"IfNoneMatch": "*"}
        return request("put_object", self.bucket, Key=self.prefix + name, Body=data, **condition) is not None

    @cached_property
    def _honours_conditions(self) -> bool:
        """Some servers answer 200 to any write. So try two that must fail."""
        try:
            taken = self._put(".conditions", b"", None) and self._put(".conditions", b"", None)
            return not taken and not self._put(".conditions", b"", f'"{"0" * 32}"')
        except Refused as error:
            if error.code == "NotImplemented":
                return False
            raise
