"""SHADOW picture codes: 512 bits for each picture token."""

from encoders.shadow.encoder import Shadow

__all__ = ["Shadow"]
