"""Tone-mapping PQ and HLG pictures to SDR."""

import threading
from functools import lru_cache

import av
from av.filter import Graph
from av.video.reformatter import ColorTrc

_TRANSFERS = {ColorTrc.SMPTE2084: "PQ", ColorTrc.ARIB_STD_B67: "HLG"}
_TO_SDR = "out_transfer=bt709:out_primaries=bt709:intent=perceptual:flags=bicubic"
_lock = threading.Lock()


def hdr_kind(frame: av.VideoFrame) -> str | None:
    return next((name for transfer, name in _TRANSFERS.items() if frame.color_trc == transfer), None)


def tone_mapped(frame: av.VideoFrame, size: tuple[int, int]) -> av.VideoFrame:
    source = (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
        f":colorspace={frame.colorspace}:range={frame.color_range}"
    )
    with _lock:
        graph = _graph(source, size, (frame.color_trc, frame.color_primaries))
        graph.vpush(frame)
        return graph.vpull()


@lru_cache(maxsize=8)
def _graph(source: str, size: tuple[int, int], colours: tuple[int, int]) -> Graph:
    """A graph takes seconds to build its colour table, so each kind of picture keeps one across files."""
    graph = Graph()
    graph.threads = 1
    scale = graph.add("scale", f"w={size[0]}:h={size[1]}:{_TO_SDR}")
    graph.link_nodes(
        graph.add("buffer", source), scale, graph.add("format", "rgb24"), graph.add("buffersink")
    ).configure()
    return graph
