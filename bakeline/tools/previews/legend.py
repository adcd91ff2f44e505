"""What a preview must know that an example's arrays do not say."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bakeline.data.core.keys import IGNORE_LABEL
from bakeline.data.steps.detection.normalizing import Normalization
from bakeline.data.steps.output import OutputBlock


@dataclass(frozen=True)
class Legend:
    class_names: Mapping[int, str] = field(default_factory=dict)
    ignore_label: int = IGNORE_LABEL
    normalizations: tuple[Normalization, ...] = ()  # what the model's config did to `image`
    boxes_in_pixels: bool = False  # and keypoints too
    output: OutputBlock | None = None  # the reader's

    def name(self, class_id: int) -> str:
        if not (name := self.class_names.get(class_id)):
            return str(class_id)
        return name if name.isascii() else f"{class_id} {name}"  # the font may lack its letters
