"""Random-access person datasets: re-identification, attributes, pose and segmentation.

Everything here runs on NumPy and Pillow. Only `as_tf_dataset` uses TensorFlow.
"""

from bakeline.data.people.attributes import AttributeDataset, AttributeReidDataset
from bakeline.data.people.coco_stuff import CocoStuff
from bakeline.data.people.dataset import ConcatDataset, Dataset, MultiDataset
from bakeline.data.people.lip import Lip
from bakeline.data.people.mpii import Mpii
from bakeline.data.people.pose import JointInfo, PoseDataset
from bakeline.data.people.reid import ConcatReidDataset, ReidDataset

__all__ = [
    "AttributeDataset",
    "AttributeReidDataset",
    "CocoStuff",
    "ConcatDataset",
    "ConcatReidDataset",
    "Dataset",
    "JointInfo",
    "Lip",
    "Mpii",
    "MultiDataset",
    "PoseDataset",
    "ReidDataset",
]
