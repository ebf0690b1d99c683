"""Factories for Dagster assets, partitions and checks."""

from assets.encoded import encoded_asset, samples_asset

__all__ = ["encoded_asset", "samples_asset"]
