"""Factories for Dagster assets, partitions and checks."""

from assets.encoded import encoded_asset, encoded_key, op_name, samples_asset
from assets.exported import export_asset, export_key

__all__ = ["encoded_asset", "encoded_key", "export_asset", "export_key", "op_name", "samples_asset"]
