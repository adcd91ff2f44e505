"""The elements of anyone's dataset as flat examples under our names, and back."""

from collections.abc import Collection, Mapping
from typing import Any

from bakeline.data.core import keys as our_keys
from bakeline.data.core.specs import Specs
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.errors import ConfigError, did_you_mean

# The ranks that a key can have in one example.
RANKS: dict[str, tuple[int, ...]] = {
    F.image: (2, 3, 4),
    F.groundtruth_boxes: (2,),
    F.groundtruth_instance_masks: (3,),
    F.groundtruth_keypoints: (3,),
    F.num_groundtruth_boxes: (0,),
    F.source_id: (0,),
    F.true_image_shape: (1,),
    our_keys.ALPHA: (2, 3),
    "instance_labels": (3,),
    "skeleton_points": (2,),
    "skeleton_ids": (1,),
    "voxel_size": (1,),
}
_MOST_CHANNELS = 4


class Element:
    """A dict, a tuple or one tensor. keys has its structure, and gives our name for each part.

    Attributes:
        example: the parts that have a name.
        has_unnamed: whether keys has left out a part of a tuple.
    """

    def __init__(self, value: Any, keys: Any) -> None:
        self.example, self.has_unnamed = dict[str, Any](), False
        self._renamed: dict[str, str] = {}  # the entries of keys that name no part
        self._last_dict: Any = None
        self._value, self._names = value, self._named(value, keys)

    def _named(self, value: Any, keys: Any) -> Any:
        if isinstance(value, Mapping) and isinstance(keys, Mapping | None):
            pairs = dict(keys or {})
            for theirs in [name for name in pairs if name not in value]:
                if isinstance(other := pairs.pop(theirs), str) and other in value:
                    pairs[other] = theirs  # The pair is the other way round.
                else:
                    self._renamed[theirs] = other
            names = {key: self._of_entry(key, part, pairs) for key, part in value.items()}
            self._last_dict = names
            return names
        if isinstance(value, tuple) and (keys is None or isinstance(keys, tuple | list)):
            if len(keys := keys or [None] * len(value)) == len(value):
                return list(map(self._named, value, keys))
        elif isinstance(keys, str | None) and not isinstance(value, Mapping | tuple):
            if keys in self.example:
                raise ConfigError(f'Two parts of the element are named "{keys}". Change keys=.')
            self.example |= {keys: value} if keys else {}
            self.has_unnamed |= not keys
            return keys
        size = f" of {len(value)}" if isinstance(value, tuple) else ""
        raise ConfigError(
            f"keys has {keys!r} for a {type(value).__name__}{size}. Give it the element's "
            'structure, as in keys=("image", {"boxes": "groundtruth_boxes"}).'
        )

    def _of_entry(self, key: str, part: Any, pairs: Mapping[str, Any]) -> Any:
        if key in pairs:
            return pairs[key] and self._named(part, pairs[key])
        return self._named(part, None if isinstance(part, Mapping | tuple) else key)

    def check_room(self, written: Collection[str]) -> None:
        for pair in self._renamed.items():
            if not {*pair} & {*written}:
                raise ConfigError(
                    f'keys has "{pair[0]}", which the element lacks.'
                    f"{did_you_mean(pair[0], self.example)}"
                )
        if (new := [key for key in written if key not in self.example]) and not self._last_dict:
            raise ConfigError(
                f'The steps add "{new[0]}", for which a {type(self._value).__name__} has no place. '
                f'Say what to return, as in output {{ x: "image" y: "{new[0]}" }}, or give a dict.'
            )

    def rebuilt(self, example: Mapping[str, Any]) -> Any:
        """New keys join the element's last dict."""
        theirs = self._renamed | {ours: name for name, ours in self._renamed.items()}
        new = {theirs.get(k, k): v for k, v in example.items() if k not in self.example}

        def build(value: Any, names: Any) -> Any:
            if isinstance(names, dict):
                kept = [k for k, n in names.items() if not isinstance(n, str) or n in example]
                parts = {key: build(value[key], names[key]) for key in kept}
                return parts | new if names is self._last_dict else parts
            if isinstance(names, list):
                return getattr(value, "_make", tuple)(map(build, value, names))
            return example[names] if names else value

        return build(self._value, self._names)


def could_be(specs: Specs, *, batch: bool) -> bool:
    """Whether the shapes suit one example, or a batch of them."""
    ranks = {key: spec.rank for key, spec in specs.items() if spec.rank is not None}
    if not all(rank - batch in RANKS.get(key, range(rank + 1)) for key, rank in ranks.items()):
        return False
    if not batch:
        return True
    if ranks.get(F.image) == 3 and 0 < (specs[F.image].shape[2] or 0) <= _MOST_CHANNELS:
        return False
    return len({specs[key].shape[0] for key in ranks} - {None}) <= 1
