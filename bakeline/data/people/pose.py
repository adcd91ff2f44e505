"""What pose datasets share: the 16 joints, and how their coordinates are given.

Pixel coordinates are read as 0-based, so joints of a file that counts from 1 lie one pixel too far
right and down. A hidden joint keeps its place. bbox, center and head_size are in the file's pixels.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from bakeline.data.people.dataset import Dataset, Row
from bakeline.data.people.items import PATH, Field, Header, Item
from bakeline.data.people.scene import Scene
from bakeline.data.people.transforms import Transform


class JointIds(SimpleNamespace):
    """Each joint's index by its short name: `ids.r_ank` or `ids["r_ank"]`."""

    def __getitem__(self, name: str) -> int:
        return vars(self)[name]


@dataclass(frozen=True)
class JointInfo:
    short_names: list[str]
    full_names: list[str]
    mirror_mapping_pairs: list[tuple[int, int]]
    stick_figure_edges: list[tuple[int, int]]

    @property
    def n_joints(self) -> int:
        return len(self.short_names)

    @property
    def ids(self) -> JointIds:
        return JointIds(**{name: index for index, name in enumerate(self.short_names)})

    @property
    def mirror_mapping(self) -> list[int]:
        """Each joint's counterpart on the other side of the body."""
        pairs = self.mirror_mapping_pairs
        partners = dict(pairs) | {b: a for a, b in pairs}
        return [partners.get(joint, joint) for joint in range(self.n_joints)]


_NAMES = {
    "r_ank": "right ankle",
    "r_kne": "right knee",
    "r_hip": "right hip",
    "l_hip": "left hip",
    "l_kne": "left knee",
    "l_ank": "left ankle",
    "pelv": "pelvis",
    "thor": "thorax",
    "neck": "upper neck",
    "head": "head top",
    "r_wri": "right wrist",
    "r_elb": "right elbow",
    "r_sho": "right shoulder",
    "l_sho": "left shoulder",
    "l_elb": "left elbow",
    "l_wri": "left wrist",
}
JOINTS = JointInfo(
    list(_NAMES),
    list(_NAMES.values()),
    [(0, 5), (1, 4), (2, 3), (10, 15), (11, 14), (12, 13)],
    [(13, 14), (12, 11), (14, 15), (11, 10), (3, 4), (2, 1), (4, 5), (1, 0), (8, 9), (6, 7)],
)


class PoseDataset(Dataset):
    """Items hold `img`, `path`, `head_size` and `coords`.

    `coords` is float32 [16, 2]: (x, y) divided by the size of `img`, or NaN for a joint that is
    unlabelled or out of view. In `data`, `coords` is in the pixels of the file.
    """

    joint_info = JOINTS

    def __init__(
        self,
        name: str,
        rows: list[Row],
        transform: Transform,
        seed: int | None,
        header: Header,
        info: dict[str, Any],
    ) -> None:
        self.transform = transform
        shared = {
            "img": transform.image_field,
            "coords": Field((JOINTS.n_joints, 2), np.nan, np.float32),
            "head_size": Field((), -1.0, np.float32),
            "path": PATH,
        }
        info = {"joint_info": JOINTS, "num_joints": JOINTS.n_joints, **transform.info, **info}
        super().__init__(name, rows, shared | header, info, seed)

    def _pose_values(self, scene: Scene) -> Item:
        # A joint in the outer half of the first pixel would be slightly negative.
        joints = np.maximum(scene.without_hidden_joints().joints, 0)
        return {"img": self.transform.pixels(scene), "coords": joints / scene.size[::-1]}
