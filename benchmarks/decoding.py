"""Decoding beside torchcodec: from a closed file to uint8 RGB frames, each library with its defaults.

Each timing is a process of its own, which reads once to warm up and then gives its fastest of several reads.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np

from benchmarks.footage import write_footage
from benchmarks.measure import measure, print_table

STRETCH, SPARSE = 64, 32
CASES = {
    "whole": lambda length: range(min(length, 150)),
    "late": lambda length: range(length - 2 * STRETCH, length - STRETCH),
    "sparse": lambda length: np.linspace(0, length - 1, SPARSE).round().astype(int).tolist(),
}


def latentmill_reader():
    from latentmill.media import open_video

    return lambda path, case: (video := open_video(path)).frames_at(case(len(video)))


def torchcodec_reader():
    from torchcodec.decoders import VideoDecoder

    def read(path, case):
        video = VideoDecoder(path, dimension_order="NHWC")
        return video.get_frames_at(list(case(len(video)))).data.numpy()

    return read


READERS = {"torchcodec": torchcodec_reader, "latentmill": latentmill_reader}


def peak_bytes():
    """Unlike getrusage, this does not start at the parent's."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def time_reader(reader, path, case, repeats):
    read, seconds = READERS[reader](), []
    before = peak_bytes()
    for _ in range(1 + repeats):
        start = time.perf_counter()
        sample = read(path, CASES[case])[:, ::16, ::16].mean((1, 2)).tolist()
        seconds.append(time.perf_counter() - start)
    grown = (peak_bytes() - before) / 1e9
    print(json.dumps({"seconds": min(seconds[1:]), "gigabytes": grown, "sample": sample}))


def repeated(clip, times, path):
    """The same packets again and again, which takes no encoding."""
    with av.open(path, "w") as out:
        for turn in range(times):
            with av.open(clip) as source:
                stream = source.streams.video[0]
                copy = out.streams.video[0] if turn else out.add_stream_from_template(stream, opaque=True)
                length = round(source.duration / av.time_base / stream.time_base)
                for packet in filter(lambda packet: packet.size, source.demux(stream)):
                    packet.pts += turn * length
                    packet.dts = None if packet.dts is None else packet.dts + turn * length
                    packet.stream = copy
                    out.mux(packet)
    return path


def generated(folder):
    """Each kind as a 5-second clip, and as files of 1 and 10 minutes."""
    kinds = {"H.264 1080p": ("libx264", 1920, 1080, "mp4"), "HEVC 720p": ("libx265", 1280, 720, "mp4")}
    kinds |= {"VP9 360p": ("libvpx-vp9", 640, 360, "webm")}
    for kind, (codec, width, height, suffix) in kinds.items():
        clip = write_footage(folder / f"{codec}.{suffix}", 0, width, height, frames=150, rate=30, codec=codec)
        short, long = (repeated(clip, times, folder / f"{codec}-{times}.{suffix}") for times in (12, 120))
        yield f"{kind}, whole clip of 150 frames", clip, "whole"
        yield f"{kind}, {STRETCH} frames late in 1 minute", short, "late"
        yield f"{kind}, {STRETCH} frames late in 10 minutes", long, "late"
        yield f"{kind}, {SPARSE} frames over 10 minutes", long, "sparse"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="time these instead of generated ones")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs=2, metavar=("READER", "CASE"), help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only:
        return time_reader(args.only[0], str(args.files[0]), args.only[1], args.repeats)

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        given = [(f"{path.name}, {case}", path.absolute(), case) for path in args.files for case in CASES]
        for label, path, case in given or generated(Path(folder)):
            command = [sys.executable, "-m", "benchmarks.decoding", path, "--repeats", args.repeats, "--only"]
            theirs, ours = (json.loads(measure([*command, reader, case], folder).output) for reader in READERS)
            if (difference := np.abs(np.subtract(theirs["sample"], ours["sample"])).max()) > 2:
                label += f" (the frames differ by {difference:.0f} levels)"
            figures = [f"{run[unit]:.2f}" for unit in ("seconds", "gigabytes") for run in (theirs, ours)]
            rows.append([label, *figures[:2], f"{theirs['seconds'] / ours['seconds']:.2f}×", *figures[2:]])
    print()
    print_table(["Read", "torchcodec s", "latentmill s", "Speed", "torchcodec GB", "latentmill GB"], rows)


if __name__ == "__main__":
    main()
