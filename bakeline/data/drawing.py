"""Pictures of examples. Arrays are [X, Y, ...], drawn with X to the right and Y downwards."""

import math
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage.color import hsv2rgb

_PAPER, _INK = (24, 26, 32), (235, 237, 242)
_PANEL_SIDE = 480  # Pixels along a panel's longer side.
_OVERSAMPLING = 3  # Pillow draws jagged lines, so panels are drawn large and then shrunk.
_ARROW_GAP = 14  # Pixels between arrows.


def volume_panels(example: Mapping[str, np.ndarray], z: int) -> dict[str, Image.Image]:
    """Draws slice z of one baked volume example, channels last. Returns {title: picture}."""
    labels = example["instance_labels"][:, :, z]
    shown = np.isin(example["skeleton_ids"], labels[labels != 0])
    points, ids = example["skeleton_points"][shown], example["skeleton_ids"][shown]
    panels = {
        "Image": _Panel(grey(example["image"][:, :, z].mean(axis=-1))),
        "Instance labels": _Panel(label_colours(labels)),
        "Skeletons, projected onto the slice": _skeleton_panel(labels, points, ids),
        "Baked vectors, voxel to skeleton": _vector_panel(
            labels, example["baked_skeleton"][:, :, z]
        ),
    }
    return {title: panel.finish() for title, panel in panels.items()}


def contact_sheet(panels: Mapping[str, Image.Image], *, columns: int) -> Image.Image:
    """Lays pictures out in a grid, each under its title."""
    gap, heading = 12, 34
    width = max(panel.width for panel in panels.values()) + gap
    height = max(panel.height for panel in panels.values()) + heading
    rows = math.ceil(len(panels) / columns)
    sheet = Image.new("RGB", (columns * width + gap, rows * height + gap), _PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)
    for index, (title, panel) in enumerate(panels.items()):
        left, top = gap + index % columns * width, index // columns * height
        pen.text((left, top + 9), title, fill=_INK, font=font)
        sheet.paste(panel, (left, top + heading))
    return sheet


def grey(values: np.ndarray) -> np.ndarray:
    """Returns RGB in [0, 1], stretched over all but the most extreme values."""
    values = np.nan_to_num(values.astype(np.float32))
    low, high = np.percentile(values, [0.5, 99.5])
    return np.clip((values - low) / ((high - low) or 1), 0, 1)[..., None].repeat(3, axis=-1)


def label_colours(labels: np.ndarray) -> np.ndarray:
    """Returns RGB in [0, 1]: black for 0, and for each id a hue far from those of nearby ids."""
    golden = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio; products wrap around.
    hue = labels.astype(np.uint64) * golden / 2.0**64
    return _from_hsv(hue, 0.6, 0.95 * (labels != 0))


class _Panel:
    """Enlarged voxels, to be drawn on in voxel coordinates. Line sizes are in pixels."""

    def __init__(self, colours: np.ndarray) -> None:
        self.zoom = _PANEL_SIDE / max(colours.shape[:2])
        size = [max(round(side * self.zoom), 1) * _OVERSAMPLING for side in colours.shape[:2]]
        pixels = np.rint(colours.swapaxes(0, 1) * 255).astype(np.uint8)
        self._image = Image.fromarray(pixels).resize((size[0], size[1]), Image.Resampling.NEAREST)
        self._pen = ImageDraw.Draw(self._image)

    def dot(self, point: np.ndarray, colour: np.ndarray, *, radius: float) -> None:
        (x, y), reach = self._place(point), radius * _OVERSAMPLING
        fill = tuple(round(255 * part) for part in colour)
        self._pen.ellipse((x - reach, y - reach, x + reach, y + reach), fill=fill)

    def arrow(self, start: np.ndarray, end: np.ndarray) -> None:
        tail, tip = self._place(start), self._place(end)
        back = (tail - tip) / np.linalg.norm(tail - tip) * 6 * _OVERSAMPLING
        across = np.array([-back[1], back[0]]) * 0.42
        self._pen.line([tuple(tail), tuple(tip + back / 2)], "white", width=_OVERSAMPLING + 1)
        head = (tip, tip + back + across, tip + back - across)
        self._pen.polygon([tuple(corner) for corner in head], "white")

    def finish(self) -> Image.Image:
        return self._image.reduce(_OVERSAMPLING)

    def _place(self, point: np.ndarray) -> np.ndarray:
        return (point[:2].astype(float) + 0.5) * self.zoom * _OVERSAMPLING


def _skeleton_panel(labels: np.ndarray, points: np.ndarray, ids: np.ndarray) -> _Panel:
    panel = _Panel(label_colours(labels) * 0.3)
    for point, colour in zip(points, label_colours(ids), strict=True):
        panel.dot(point, colour, radius=max(0.8 * panel.zoom, 1))
    return panel


def _vector_panel(labels: np.ndarray, baked: np.ndarray) -> _Panel:
    """Hue is a vector's direction within the slice and brightness its length. Some get arrows."""
    voxels = np.moveaxis(np.indices(labels.shape), 0, -1)
    vectors = np.where(labels[..., None] != 0, baked[..., :2] - voxels, 0)
    length = np.linalg.norm(vectors, axis=-1)
    hue = np.arctan2(vectors[..., 1], vectors[..., 0]) / (2 * np.pi) % 1
    brightness = 0.2 + 0.7 * length / (length.max() or 1)
    panel = _Panel(_from_hsv(hue, 0.75, brightness * (labels != 0)))
    # Longest first, since vectors from the rim show the most; then any that have room.
    visible = length * panel.zoom > _ARROW_GAP
    starts = voxels[visible][np.argsort(-length[visible], kind="stable")]
    middles = starts + vectors[tuple(starts.T)] / 2
    while len(starts):
        panel.arrow(starts[0], starts[0] + vectors[tuple(starts[0])])
        has_room = np.linalg.norm(middles - middles[0], axis=1) * panel.zoom > _ARROW_GAP
        starts, middles = starts[has_room], middles[has_room]
    return panel


def _from_hsv(hue: np.ndarray, saturation: float, value: np.ndarray) -> np.ndarray:
    return hsv2rgb(np.stack(np.broadcast_arrays(hue, saturation, value), axis=-1))
