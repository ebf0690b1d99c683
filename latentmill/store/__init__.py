"""The store: what lies where, on top of any storage."""

from latentmill.store.contracts import ContractFolder, member_in
from latentmill.store.layout import AssetFolder, Current, Latest, SetFolder, Store

__all__ = ["AssetFolder", "ContractFolder", "Current", "Latest", "SetFolder", "Store", "member_in"]
