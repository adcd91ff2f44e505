"""The fixed sizes that examples are padded to, and the warnings for what those cut."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from bakeline.data.core.warning_log import ALWAYS, BAD_EXAMPLE, WarningKind
from bakeline.errors import ConfigError

Side = int | None  # None leaves an axis as it is


@dataclass(frozen=True)
class PadToSizes:
    """Pads at the end of each axis with 0, False or "". What it has to cut, it reports."""

    boxes: Side = None
    classes: Side = None  # of box classes that are [N, C]
    image_classes: Side = None
    height: Side = None
    width: Side = None
    surface_points: Side = None
    defaults: tuple[str, ...] = ()  # the limits that the user did not set, which must cut nothing

    def points_cut(self) -> WarningKind:
        kind = cut(self.surface_points, "DensePose point(s)", "max_dp_points")
        if "surface_points" not in self.defaults:
            return kind
        cure = (
            "Pass a larger max_dp_points to pad_input_data_to_static_shapes, in your own transform."
        )
        return dataclasses.replace(kind, cure=cure, refused_by=ALWAYS)


def boxes_cut(limit: Side, *, is_default: bool = False) -> WarningKind:
    if not is_default:
        return cut(limit, "box(es)", "max_number_of_boxes or max_num_boxes")
    kind = cut(limit, "box(es)", "max_number_of_boxes", is_default=True)
    return dataclasses.replace(kind, cure=f"{kind.cure} `bakeline check` gives the value needed.")


def cut(limit: Side, items: str, setting: str, *, is_default: bool = False) -> WarningKind:
    if is_default:
        return WarningKind(
            f"{items} past the default limit of {limit}", f"Set {setting}.", refused_by=ALWAYS
        )
    return WarningKind(f"{items} cut at the limit of {limit}", f"Raise {setting}.")


def pixels_cut(limit: Side, items: str) -> WarningKind:
    """The boxes stay fractions of the whole image, so they would miss their objects."""
    kind = cut(limit, f"{items} of pixels", "the spatial shape, or resize the images")
    return dataclasses.replace(kind, refused_by=BAD_EXAMPLE)


def spatial_sizes(shape: Sequence[int | None] | None) -> tuple[Side, Side]:
    """Reads a spatial_image_shape, in which -1 is a size that varies."""
    if shape is None:
        return None, None
    if len(shape) != 2:
        raise ConfigError(f"spatial_image_shape is {list(shape)}; give [height, width].")
    height, width = (None if size is None or size < 0 else int(size) for size in shape)
    return height, width
