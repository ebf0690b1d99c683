"""Requests to S3. The endpoint and credentials are those of the standard AWS settings."""

import os
import posixpath
import random
import threading
import time
from collections.abc import Iterator
from functools import cache
from typing import Any

from latentmill.errors import MachineFault, UsageError

SCHEME = "s3://"
ATTEMPTS = 10  # about a minute of waiting in all, unless AWS_MAX_ATTEMPTS says otherwise
FIRST_WAIT = 0.1  # seconds, doubling to 20
READ_SECONDS = 30.0
_CONNECTIONS = 128
# 409 is a race between two conditional writes, which S3 asks to have repeated.
_PASSING_STATUSES = {408, 409, 429, 500, 502, 503, 504}
_PASSING_CODES = {"RequestTimeout", "IncompleteBody", "BadDigest"}
_connecting = threading.Lock()


class Refused(MachineFault):
    """S3 understood the request, and will not carry it out."""

    def __init__(self, message: str, code: str = "", address: str = "") -> None:
        super().__init__(message)
        self.code, self.address = code, address


class NoBucket(UsageError):
    """There is no such bucket, or there can be none of that name."""


def split(address: str) -> tuple[str, str]:
    """The bucket and the key. A list's relative paths may go through `.` and `..`, which S3 knows nothing of."""
    bucket, _, key = address.removeprefix(SCHEME).partition("/")
    return bucket, posixpath.normpath(f"/{key}")[1:] if "./" in key else key


def request(operation: str, bucket: str, **parameters: Any) -> dict[str, Any] | None:
    """The answer, with its `Body` as bytes. None if the key is absent or the request's condition does not hold.

    The retries are here because boto3's own end where the body begins, and so miss a download that is cut off.
    """
    from botocore import exceptions as aws
    from urllib3.exceptions import HTTPError

    address = f"{SCHEME}{bucket}/{parameters.get('Key', parameters.get('Prefix', ''))}"
    with _connecting:
        client, attempts = _connect(os.getpid())
    for attempt in range(attempts):
        if attempt:
            time.sleep(min(20, FIRST_WAIT * 2 ** (attempt - 1)) * random.uniform(0.5, 1.5))
        try:
            answer: dict[str, Any] = getattr(client, operation)(Bucket=bucket, **parameters)
            return answer | {"Body": answer["Body"].read()} if "Body" in answer else answer
        except aws.ClientError as error:
            status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code", "")
            why = f"{code}: {error.response['Error'].get('Message')}"
            if code in ("NoSuchBucket", "InvalidBucketName"):
                raise NoBucket(f"there is no bucket {bucket!r}; create it, or correct its name") from None
            if code in ("InvalidAccessKeyId", "SignatureDoesNotMatch"):
                raise UsageError(f"S3 does not know these AWS credentials ({code}); correct the key") from None
            if status in (404, 412):
                return None
            if status not in _PASSING_STATUSES and code not in _PASSING_CODES:
                remedy = "check the AWS credentials and what they may do"
                raise Refused(f"S3 refused {operation} of {address} ({why}); {remedy}", code, address) from None
        except aws.ParamValidationError:
            raise NoBucket(f"{bucket!r} is not a bucket's name; correct {address}") from None
        except (aws.NoCredentialsError, aws.PartialCredentialsError) as error:
            raise UsageError(
                f"{address} needs AWS credentials ({error}); set AWS_PROFILE, "
                "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            ) from None
        except (aws.BotoCoreError, HTTPError) as error:
            why = str(error)
    raise MachineFault(
        f"S3 failed {operation} of {address} {attempts} times ({why}); check the network and AWS_ENDPOINT_URL"
    )


def page(bucket: str, prefix: str, **parameters: Any) -> dict[str, Any]:
    """One page of a listing, with up to 1,000 entries in the order of their keys."""
    return {"Contents": [], "CommonPrefixes": []} | (
        request("list_objects_v2", bucket, Prefix=prefix, **parameters) or {}
    )


def pages(bucket: str, prefix: str, **parameters: Any) -> Iterator[dict[str, Any]]:
    yield (last := page(bucket, prefix, **parameters))
    while last.get("IsTruncated"):
        yield (last := page(bucket, prefix, ContinuationToken=last["NextContinuationToken"], **parameters))


@cache
def _connect(pid: int) -> tuple[Any, int]:
    """A client for each process, since a forked one must not share its parent's sockets."""
    import boto3
    import botocore.session
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    config = Config(
        connect_timeout=10,
        read_timeout=READ_SECONDS,
        retries={"total_max_attempts": 1},
        max_pool_connections=_CONNECTIONS,
        tcp_keepalive=True,
    )
    try:
        session = botocore.session.get_session()
        # No date is used, and parsing them takes most of a listing's time.
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        client = boto3.Session(botocore_session=session).client("s3", config=config)
        return client, max(1, session.get_config_variable("max_attempts") or ATTEMPTS)
    except (BotoCoreError, ValueError) as error:
        raise UsageError(f"the AWS settings cannot be used ({error}); correct them") from None
