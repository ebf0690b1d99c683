"""Dagster resources: the store, each configured encoder, and where progress goes."""

from resources.encoder import EncoderResource, encoder_key
from resources.progress import ProgressResource
from resources.store import StoreResource

__all__ = ["EncoderResource", "ProgressResource", "StoreResource", "encoder_key"]
