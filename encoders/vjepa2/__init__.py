"""Dense V-JEPA 2 features."""

from encoders.vjepa2.encoder import VJepa2

__all__ = ["VJepa2"]
