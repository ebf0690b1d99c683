"""The resources' keys, which must not collide with a team's own, or with those of another configuration."""

from collections.abc import Sequence

from latentmill.config import Asset

PROGRESS = "latentmill_progress"


def store_key(prefix: Sequence[str]) -> str:
    return _key(*prefix, "store")


def encoder_key(asset: Asset) -> str:
    return _key(*asset.prefix, "encoder", asset.encoder.name)


def _key(*parts: str) -> str:
    return "__".join(["latentmill", *parts]).replace("-", "_")
