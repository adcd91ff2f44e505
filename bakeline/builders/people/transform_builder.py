"""From the `transform` of a person dataset's config to its steps.

fliplrwithpairs and randomhorizontalflip are other names of fliplr, and zoom is affine with only a
scale. rotate is in degrees, clockwise. resize is linear with backend: torchvision, and debug: True
turns normalization off.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bakeline.builders.people.dict_config import Options, unknown
from bakeline.data.people import transforms
from bakeline.data.people.scene import INTERPOLATIONS
from bakeline.errors import ConfigError

STEPS: dict[str, Any] = {
    "fliplr": transforms.Flip,
    "fliplrwithpairs": transforms.Flip,
    "randomhorizontalflip": transforms.Flip,
    "resize": transforms.Resize,
    "cropfrombbox": transforms.CropFromBox,
    "affinewithcrop": transforms.AffineWithCrop,
    "affine": transforms.Affine,
    "zoom": transforms.Zoom,
    "randomcrop": transforms.RandomCrop,
    "pad_to_fixed_size": transforms.PadToSize,
    "crop_to_fixed_size": transforms.CropToSize,
    "segmentation": transforms.Segmentation,
}
_SETTINGS = ("debug", "backend")


def build(config: Any, place: str = "transform") -> transforms.Transform:
    """Builds the steps in the order written. One without options is given as {}, True or None."""
    if not isinstance(config, Mapping):
        raise ConfigError(f"{place} must be a dict of steps, but is {config!r}.")
    entries = [(str(name).lower(), value) for name, value in config.items() if value is not False]
    settings = Options({name: value for name, value in entries if name in _SETTINGS}, place)
    backend = settings.choice("backend", ("imgaug", "torchvision"), "imgaug")
    steps = []
    mean, std = _normalization(Options({}, place))
    for name, value in entries:
        if name in _SETTINGS:
            continue
        if name not in (*STEPS, "normalization"):
            raise unknown(f"{place} has no step", name, [*STEPS, "normalization", *_SETTINGS])
        options = Options({} if value is None or value is True else value, f"{place}.{name}")
        if (name, backend) == ("resize", "torchvision"):
            options.values.setdefault("interpolation", "linear")
        if name == "normalization":
            mean, std = _normalization(options)
        else:
            steps.append(_step(name, options))
    if settings.flag("debug", False):
        return transforms.Transform(tuple(steps))
    return transforms.Transform(tuple(steps), mean, std)


def _normalization(options: Options) -> tuple[tuple[float, ...], tuple[float, ...]]:
    options.allow("mean", "std")
    mean, std = options.numbers("mean", 3, 0.0), options.numbers("std", 3, 1.0)
    if min(std) <= 0:
        raise options.wrong("std", "above 0")
    if max(mean) > 1 or max(std) >= 10:
        key = "mean" if max(mean) > 1 else "std"
        raise options.wrong(key, "for pixels from 0 to 1, so divide it by 255")
    return mean, std


def _step(name: str, options: Options) -> transforms.Step:
    fields = dataclasses.fields(STEPS[name])
    options.allow(*(field.name for field in fields))
    keys = [f.name for f in fields if f.name in options or f.default is dataclasses.MISSING]
    values = {key: _value(options, key) for key in keys}
    if name == "randomcrop" and min(values.get("scale", [1])) < 1:
        raise options.wrong("scale", "at least 1, so that the crop fits")
    return STEPS[name](**values)


def _value(options: Options, key: str) -> Any:
    if key in ("height", "width"):
        return options.integer(key)
    if key == "interpolation":
        return options.choice(key, INTERPOLATIONS)
    if key == "p":
        (probability,) = options.numbers(key, 1)
        if not 0 <= probability <= 1:
            raise options.wrong(key, "from 0 to 1")
        return probability
    low, high = options.numbers(key, 2)
    if low > high:
        raise options.wrong(key, "[low, high]")
    if key == "scale" and low <= 0:
        raise options.wrong(key, "above 0")
    if key == "translate_percent" and max(-low, high) > 1:
        raise options.wrong(key, "a fraction from -1 to 1, such as 0.1 for 10 %")
    return low, high
