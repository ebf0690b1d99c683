"""Contact sheets: a small one of a few rows for Dagster, and a labelled one of a single row for `probe`."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

SHEET_ROWS, _COLUMNS, _SIDE, _GAP = 3, 6, 96, 2
_LARGE_SIDE, _TEXT_HEIGHT, _MARGIN = 256, 24, 8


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


def large_thumbnail(picture: np.ndarray) -> Image.Image:
    scale = _LARGE_SIDE / max(picture.shape[:2])
    return Image.fromarray(picture).resize(
        (max(1, round(picture.shape[1] * scale)), max(1, round(picture.shape[0] * scale)))
    )


def labelled_sheet(sections: Mapping[str, Mapping[str, Image.Image]]) -> Image.Image:
    """Each section's title, and under it its pictures with their labels."""
    step, y = _LARGE_SIDE + _MARGIN, _MARGIN
    texts, pictures = [], []
    for title, section in sections.items():
        texts.append(((_MARGIN, y), title, 17))
        y, labelled = y + _TEXT_HEIGHT, list(section.items())
        for line in (labelled[start : start + _COLUMNS] for start in range(0, len(labelled), _COLUMNS)):
            height = max(picture.height for _, picture in line)
            for column, (label, picture) in enumerate(line):
                pictures.append((picture, (_MARGIN + column * step, y)))
                texts.append(((_MARGIN + column * step, y + height + 2), label, 13))
            y += height + _TEXT_HEIGHT + _MARGIN
    sheet = Image.new("RGB", (max((x for _, (x, _) in pictures), default=0) + step, y), "white")
    for picture, corner in pictures:
        sheet.paste(picture, corner)
    for corner, text, size in texts:
        ImageDraw.Draw(sheet).text(corner, text, "black", font_size=size)
    return sheet
