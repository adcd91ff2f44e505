"""Tells a pipeline file's model and optimizer fields, which are skipped, from misplaced input."""

from collections.abc import Iterable
from typing import Any

from bakeline.errors import did_you_mean, nearest_name
from bakeline.protos.image_resizer_pb2 import ImageResizer
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.protos.preprocessor_pb2 import PreprocessingStep
from bakeline.protos.segmentation_steps_pb2 import PreprocessorStep

_STEP_PLACES = (
    "a reader's step block, or in train_config's data_augmentation_options or, for segmentation, "
    "its preprocessor_step"
)
_READER = "train_input_reader or eval_input_reader"

# Where each block belongs. No model or optimizer has one of these names, however deep.
_BLOCKS = {
    **dict.fromkeys(PreprocessingStep.DESCRIPTOR.fields_by_name, _STEP_PLACES),
    **dict.fromkeys(PreprocessorStep.DESCRIPTOR.fields_by_name, _STEP_PLACES),
    **dict.fromkeys(ImageResizer.DESCRIPTOR.fields_by_name, "the model's image_resizer"),
    **{field.name: _READER for field in InputReader.DESCRIPTOR.oneofs[0].fields},
}
# The same for fields that stand directly in the file, or in one of its `_config` blocks.
_FIELDS = {
    **dict.fromkeys({*InputReader.DESCRIPTOR.fields_by_name, "input_path"} - {"name"}, _READER),
    **dict.fromkeys(("batch_size", "use_bfloat16", "use_multiclass_scores"), "train_config"),
    "merge_multiple_label_boxes": "train_config",
}


def why_needed(name: str, blocks: Iterable[str], parent: Any) -> str:
    """Says why a field that the descriptor parent lacks must not be skipped, or returns "".

    blocks names the field's own block, if it is one, and all the blocks inside it.
    """
    problem = f'{parent.name} has no field "{name}"'
    hint = did_you_mean(name, parent.fields_by_name)
    if nearest_name(name, parent.fields_by_name, cutoff=0.88):
        return f"{problem}.{hint}"
    if parent.name.endswith("Config") and name in _FIELDS and "queue" not in name:
        return f"{problem}, so it would have no effect. It belongs in {_FIELDS[name]}."
    if block := next((block for block in blocks if block in _BLOCKS), None):
        return (
            f'{problem}, so "{block}" would have no effect. It belongs in {_BLOCKS[block]}.{hint}'
        )
    return ""
