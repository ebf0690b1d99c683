"""Contact sheets: a line of small pictures for each of a few rows."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

SHEET_ROWS, _COLUMNS, _SIDE, _GAP = 3, 6, 96, 2


def thumbnails(pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
    images = (Image.fromarray(picture) for picture in pictures[:_COLUMNS])
    return [np.asarray(ImageOps.pad(image, (_SIDE, _SIDE), Image.Resampling.BOX, "white")) for image in images]


def contact_sheet(rows: Sequence[Sequence[np.ndarray]]) -> bytes:
    """A PNG with a palette, since each one is kept in Dagster's event log."""
    step = _SIDE + _GAP
    sheet = Image.new("RGB", (step * max(map(len, rows)) - _GAP, step * len(rows) - _GAP), "white")
    for y, row in enumerate(rows):
        for x, picture in enumerate(row):
            sheet.paste(Image.fromarray(picture), (x * step, y * step))
    png = io.BytesIO()
    sheet.quantize(method=Image.Quantize.FASTOCTREE).save(png, "PNG")
    return png.getvalue()
