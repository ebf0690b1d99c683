"""Real files, beside what FFmpeg's own command shows of them."""

import json
import random
import shutil
import subprocess
import zlib

import numpy as np
import pytest

from latentmill.errors import BadRow
from latentmill.media import open_video
from tests.conftest import SHARED, needs_shared

INDEX = SHARED / "media/expected.json"
EXPECTED = json.loads(INDEX.read_text()) if INDEX.exists() else {}
pytestmark = [needs_shared, pytest.mark.slow, pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")]


@pytest.mark.parametrize("name", EXPECTED)
def test_every_frame_agrees_with_ffmpeg_and_seeking_equals_decoding_from_the_start(name):
    path, expected = SHARED / "media" / name, EXPECTED[name]
    if expected.get("refused"):
        with pytest.raises(BadRow, match="no video stream"):
            open_video(path)
        return
    video = open_video(path, pixel_aspect="ignore")
    assert (len(video), video.width, video.height) == (expected["frames"], expected["width"], expected["height"])
    across, down = map(int, expected["pixel_aspect"].split("/"))
    assert open_video(path).width == (
        round(video.width * across / down) if abs(across / down - 1) > 0.01 else video.width
    )

    # FFmpeg's versions spread chroma differently over odd sizes and 10-bit pictures; the rest are equal.
    limit, checksums = 4 if name.endswith(("10bits.mp4", "mpeg2.mp4")) else 0.1, []
    command = ["ffmpeg", "-v", "error", "-i", path, "-vsync", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as ffmpeg:
        for number, frame in video.each(range(len(video))):
            ours, theirs = frame.tobytes(), ffmpeg.stdout.read(frame.size)
            checksums.append(zlib.crc32(ours))
            if ours != theirs:
                pair = np.frombuffer(ours + theirs, np.uint8).reshape(2, -1).astype(np.int16)
                # The command does not tone-map, so HDR can only be the same picture in other tones.
                assert (
                    np.corrcoef(pair)[0, 1] > 0.8 if video.picture.hdr else np.abs(pair[0] - pair[1]).mean() < limit
                ), number
        assert not ffmpeg.stdout.read()

    some = random.Random(name).choices(range(len(video)), k=8)
    for wanted in [*([number] for number in {*some, len(video) - 1}), some]:
        assert [zlib.crc32(frame) for frame in video.frames_at(wanted)] == [checksums[number] for number in wanted]
