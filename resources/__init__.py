"""Dagster resources: the store, each configured encoder, and where progress goes."""

from resources.encoder import EncoderResource
from resources.keys import PROGRESS, encoder_key, store_key
from resources.progress import ProgressResource
from resources.store import StoreResource

__all__ = ["PROGRESS", "EncoderResource", "ProgressResource", "StoreResource", "encoder_key", "store_key"]
