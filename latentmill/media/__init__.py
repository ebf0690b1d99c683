"""The one decoder. It gives what a player shows."""

from latentmill.media.clip import Clip, open_clip
from latentmill.media.video import Video, open_video

__all__ = ["Clip", "Video", "open_clip", "open_video"]
