"""A model's config to the `preprocess` function that the model would have."""

import re
from typing import Any

from bakeline.data.steps.detection import normalizing
from bakeline.data.steps.detection.normalizing import Normalization, Preprocess
from bakeline.data.steps.detection.resizers import Resizer
from bakeline.errors import ConfigError, did_you_mean
from bakeline.protos.model_pb2 import DetectionModel

# For SSD and Faster R-CNN: the first pattern that is found in the feature extractor's type.
_FAMILIES: dict[str, Normalization] = {
    "resnet(50|101|152)": normalizing.IMAGENET_MEANS,
    "efficientnet-b[0-7]": normalizing.IMAGENET_STANDARD,
    "mobilenet|mobiledet|inception|(?<![a-z])(p|m)?nas|spaghettinet": normalizing.UNIT_RANGE,
}

# For CenterNet: what follows the config's own channel order, means and stds.
_CENTER_NETS: dict[str, tuple[Normalization, ...]] = {
    **{f"hourglass_{depth}": () for depth in (10, 20, 32, 52, 104)},
    **{f"resnet_v2_{depth}": (normalizing.UNIT_RANGE,) for depth in (50, 101)},
    **{
        f"resnet_v1_{depth}_fpn": (
            normalizing.IMAGENET_MEANS,
            normalizing.ReverseChannels(),
        )
        for depth in (18, 34, 50, 101)
    },
}
# These ignore the config's channel settings.
_CENTER_NET_MOBILENETS = ("mobilenet_v2", "mobilenet_v2_fpn", "mobilenet_v2_fpn_sep_conv")


def build(model_config: DetectionModel, resizer: Resizer) -> Preprocess:
    architecture = model_config.WhichOneof("model")
    if architecture == "center_net":
        return Preprocess(resizer, _center_net(model_config.center_net.feature_extractor))
    extractor = getattr(model_config, architecture).feature_extractor
    return Preprocess(resizer, (_family(extractor.type),), normalize_padding=architecture != "ssd")


def _family(name: str) -> Normalization:
    for pattern, normalization in _FAMILIES.items():
        if re.search(pattern, name):
            return normalization
    raise ConfigError(
        f'The feature extractor type "{name}" is unknown, and with it the units of its pixels. '
        "Name one of the Object Detection API's, such as ssd_mobilenet_v2_keras or "
        "ssd_resnet50_v1_fpn_keras, or pass a model with a preprocess method."
    )


def _center_net(extractor: Any) -> tuple[Normalization, ...]:
    if extractor.type in _CENTER_NET_MOBILENETS:
        return (normalizing.UNIT_RANGE,)
    if extractor.type not in _CENTER_NETS:
        hint = did_you_mean(extractor.type, [*_CENTER_NETS, *_CENTER_NET_MOBILENETS])
        raise ConfigError(
            f'The CenterNet feature extractor type "{extractor.type}" is unknown.{hint} For a '
            "network of your own, pass a model with a preprocess method."
        )
    order = (normalizing.ReverseChannels(),) if extractor.bgr_ordering else ()
    units = normalizing.Standardize(tuple(extractor.channel_means), tuple(extractor.channel_stds))
    return (*order, units, *_CENTER_NETS[extractor.type])
