"""Latents and conditioning for MiniMax-H3."""

from encoders.minimax_h3.encoder import MiniMaxH3

__all__ = ["MiniMaxH3"]
