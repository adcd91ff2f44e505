"""Decoders for the Object Detection API's records, with its names and arguments."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, TypeAlias

from bakeline.builders import label_map_util
from bakeline.builders.label_map_util import Path
from bakeline.builders.planning import image_options
from bakeline.data.codecs.images import ImageOptions
from bakeline.data.core.plan import Layout
from bakeline.data.layouts.detection import DetectionLayout, Masks
from bakeline.data.layouts.hierarchy import Hierarchy, Relatives
from bakeline.data.layouts.keypoints import Keypoints
from bakeline.data.layouts.sequence import SequenceLayout
from bakeline.data.layouts.vocabulary import Vocabulary
from bakeline.errors import ConfigError
from bakeline.protos import input_reader_pb2
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.protos.string_int_label_map_pb2 import StringIntLabelMapItem

Items: TypeAlias = Sequence[StringIntLabelMapItem]

_LOG = logging.getLogger("bakeline")

_DCT_METHODS = ("", "INTEGER_FAST", "INTEGER_ACCURATE")
_MASK_TYPES: dict[int, Masks] = {
    input_reader_pb2.DEFAULT: Masks.NUMERICAL,
    input_reader_pb2.NUMERICAL_MASKS: Masks.NUMERICAL,
    input_reader_pb2.PNG_MASKS: Masks.PNG,
}


class TfExampleDecoder:
    """Decodes tf.Examples. docs/records.md lists the keys that each option adds."""

    def __init__(
        self,
        load_instance_masks: bool = False,
        instance_mask_type: int = input_reader_pb2.NUMERICAL_MASKS,
        label_map_proto_file: Path | None = None,
        use_display_name: bool = False,
        dct_method: str = "",
        num_keypoints: int = 0,
        num_additional_channels: int = 0,
        load_multiclass_scores: bool = False,
        load_context_features: bool = False,
        expand_hierarchy_labels: bool = False,
        load_dense_pose: bool = False,
        load_track_id: bool = False,
        load_keypoint_depth_features: bool = False,
        use_keypoint_label_map: bool = False,
    ) -> None:
        dct_method = dct_method or ""
        if dct_method not in _DCT_METHODS:
            raise ConfigError(f"dct_method is {dct_method!r}; give one of {_DCT_METHODS}.")
        if load_instance_masks and instance_mask_type not in _MASK_TYPES:
            raise ConfigError(
                f"instance_mask_type is {instance_mask_type!r}; give "
                "input_reader_pb2.NUMERICAL_MASKS or input_reader_pb2.PNG_MASKS."
            )
        items: Items = ()
        if label_map_proto_file:
            items = label_map_util.load_labelmap(label_map_proto_file).item
        elif expand_hierarchy_labels:
            raise _needs_label_map("Expanding the label hierarchy")
        elif use_keypoint_label_map and num_keypoints > 0:
            raise _needs_label_map("use_keypoint_label_map")
        self.layout = DetectionLayout(
            classes=_class_ids(items, use_display_name) if label_map_proto_file else None,
            hierarchy=_hierarchy(items) if expand_hierarchy_labels else None,
            masks=_MASK_TYPES[instance_mask_type] if load_instance_masks else None,
            keypoints=_keypoints(
                items,
                num_keypoints,
                depths=load_keypoint_depth_features,
                by_name=use_keypoint_label_map,
            ),
            additional_channels=max(num_additional_channels, 0),
            multiclass_scores=load_multiclass_scores,
            context_features=load_context_features,
            dense_pose=load_dense_pose,
            track_ids=load_track_id,
            options=ImageOptions(dct_method=dct_method or "INTEGER_FAST"),
        )

    def decode(self, tf_example_string_tensor: Any) -> dict[str, Any]:
        """Turns one serialized tf.Example into a dict of tensors."""
        return _decoded(self.layout, tf_example_string_tensor)


class TfSequenceExampleDecoder:
    """Decodes tf.SequenceExamples. The frames stay encoded."""

    def __init__(
        self,
        label_map_proto_file: Path,
        load_context_features: bool = False,
        load_context_image_ids: bool = False,
        use_display_name: bool = False,
        fully_annotated: bool = False,
    ) -> None:
        if not label_map_proto_file:
            raise _needs_label_map("Reading tf.SequenceExamples")
        items = label_map_util.load_labelmap(label_map_proto_file).item
        names = Vocabulary.of({item.name: item.id for item in items})
        self.layout = SequenceLayout(
            classes=_class_ids(items, use_display_name=True) if use_display_name else names,
            context_features=load_context_features,
            context_image_ids=load_context_image_ids,
            fully_annotated=fully_annotated,
        )

    def decode(self, tf_seq_example_string_tensor: Any) -> dict[str, Any]:
        """Turns one serialized tf.SequenceExample into a dict of tensors."""
        return _decoded(self.layout, tf_seq_example_string_tensor)


def build(
    input_reader_config: InputReader, *, sequence: bool = False
) -> TfExampleDecoder | TfSequenceExampleDecoder:
    """Returns what decodes a reader's records, through its `decode(record)`.

    Args:
        input_reader_config: the reader. Its label map is read now.
        sequence: whether the records are tf.SequenceExamples, even if `input_type` does not say so.
    """
    reader = input_reader_config
    if not isinstance(reader, InputReader):
        raise ConfigError(f"Expected an InputReader, not a {type(reader).__name__}.")
    if sequence or reader.input_type == input_reader_pb2.TF_SEQUENCE_EXAMPLE:
        return TfSequenceExampleDecoder(
            label_map_proto_file=reader.label_map_path,
            load_context_features=reader.load_context_features,
            load_context_image_ids=reader.load_context_image_ids,
            use_display_name=reader.use_display_name,
        )
    decoder = TfExampleDecoder(
        load_instance_masks=reader.load_instance_masks,
        instance_mask_type=reader.mask_type,
        label_map_proto_file=reader.label_map_path,
        use_display_name=reader.use_display_name,
        num_keypoints=reader.num_keypoints,
        num_additional_channels=reader.num_additional_channels,
        load_multiclass_scores=reader.load_multiclass_scores,
        load_context_features=reader.load_context_features,
        expand_hierarchy_labels=reader.expand_labels_hierarchy,
        load_dense_pose=reader.load_dense_pose,
        load_track_id=reader.load_track_id,
        load_keypoint_depth_features=reader.load_keypoint_depth_features,
        use_keypoint_label_map=reader.use_keypoint_label_map,
    )
    decoder.layout = dataclasses.replace(decoder.layout, options=image_options.of_reader(reader))
    return decoder


def _decoded(layout: Layout, record: Any) -> dict[str, Any]:
    from bakeline.data.tf.layouts import records  # here, since a plan needs only the layout

    return records.decode(layout, record)


def _needs_label_map(what: str) -> ConfigError:
    return ConfigError(
        f"{what} needs a label map. Set the reader's label_map_path, or the decoder's "
        "label_map_proto_file."
    )


def _class_ids(items: Items, use_display_name: bool) -> Vocabulary:
    """Names and display names both match. Where they clash, the larger id wins by default."""
    ids = {item.name: item.id for item in items}
    for name, shown_id in {item.display_name: item.id for item in items}.items():
        ids[name] = shown_id if use_display_name else max(shown_id, ids.get(name, shown_id))
    return Vocabulary.of(ids)


def _hierarchy(items: Items) -> Hierarchy:
    """Items that share an id pool their relatives."""
    ancestors: dict[int, list[int]] = {}
    descendants: dict[int, list[int]] = {}
    for item in items:
        ancestors.setdefault(item.id, []).extend(item.ancestor_ids)
        descendants.setdefault(item.id, []).extend(item.descendant_ids)
    return Hierarchy(Relatives.of(ancestors), Relatives.of(descendants))


def _keypoints(items: Items, count: int, *, depths: bool, by_name: bool) -> Keypoints | None:
    if count <= 0:
        if depths or by_name:
            option = "load_keypoint_depth_features" if depths else "use_keypoint_label_map"
            _LOG.warning("%s has no effect without num_keypoints.", option)
        return None
    if not by_name:
        return Keypoints(count, depths)
    slots = label_map_util.keypoint_slots(items)
    return Keypoints(
        count, depths, Vocabulary.of({k: v for k, v in slots.items() if 0 <= v < count})
    )
