"""Makes the Plan of a segmentation InputReader."""

import dataclasses
import logging
import numbers
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from bakeline.builders.config import segmentation_config
from bakeline.builders.planning import (
    draw_ids,
    engine_options,
    image_options,
    output_plan,
    plan_checks,
    reader_plan,
    step_builder,
)
from bakeline.data.core import keys
from bakeline.data.core.plan import Engine, FileSet, Order, Plan, Quota, RecordSource, Shard
from bakeline.data.core.records import RecordFile
from bakeline.data.core.step import Step
from bakeline.data.layouts import segmentation
from bakeline.data.steps.segmentation import label_maps
from bakeline.data.steps.segmentation.label_maps import BlockSize, FitToBlock
from bakeline.data.storage import files, framing, record_files, sampling
from bakeline.errors import ConfigError
from bakeline.protos import record_pb2
from bakeline.protos.segmentation_pipeline_pb2 import EvalInputType
from bakeline.protos.segmentation_reader_pb2 import INPUT_IMAGE, InputReader, TFRecordInputReader
from bakeline.protos.segmentation_steps_pb2 import PreprocessorStep

_LOG = logging.getLogger("bakeline")

_BUFFER_BYTES = 1 << 30
_INHERITED = ("num_examples", "height", "width", "rheight", "rwidth")
_IGNORED_FIELDS = {
    "min_after_dequeue": "shuffle_buffer sets how well records are shuffled",
    "equal_mix": "each block's num_examples and repetitions set its share",
}


Shape = str | Sequence[int | None]


class _Block(NamedTuple):
    source: FileSet
    size: BlockSize
    samples: Sequence[record_pb2.Features]


def to_plan(
    reader: InputReader,
    num_epoch: int | None = None,
    *,
    batch_size: int | None = None,
    steps: Sequence[PreprocessorStep] = (),
    eval_input_type: EvalInputType | None = None,
    pad_to_shape: Shape | None = None,
    input_context: Any = None,
    start_step: int = 0,
    state: Any = None,
    prefers_batch_engine: bool = False,
) -> Plan:
    """Returns the plan of a reader. The arguments are those of `dataset_builder.build`.

    Args:
        reader: it is read now, so later edits change nothing.
        num_epoch: 0 or less is endless. None takes the reader's num_epochs.
        batch_size: None gives single examples. Images of several sizes are padded.
        steps: a pipeline's train_config.preprocessor_step.
        eval_input_type: that of a pipeline's eval_config or ood_config. It follows the steps.
        pad_to_shape: "H,W" or [H, W], where -1 leaves a side as it is. It comes last.
        input_context: each pipeline gets its own part of each epoch. batch_size is then the size
            over all replicas.
        start_step: as for the main InputReader, like state. Both need engine BATCH.
        prefers_batch_engine: whether that is the default, wherever it can run the reader.
    """
    _check(reader, num_epoch)
    batch_size = reader_plan.replica_batch_size(batch_size, input_context)
    ignore_label = padding_label(reader.ignore_label)
    later = step_builder.build_for_segmentation(steps, ignore_label)
    if eval_input_type is not None:
        later += _for_evaluation(eval_input_type, ignore_label)
    if pad_to_shape is not None:
        later += (_padding_to(pad_to_shape, ignore_label),)

    blocks = _blocks(reader)
    sources = tuple(block.source for block in blocks)
    sizes = tuple(block.size for block in blocks for _ in block.source.files)
    epochs = int(reader.num_epochs if num_epoch is None else num_epoch)
    renames = reader.key_names == INPUT_IMAGE
    if reader.HasField("output") and renames:
        raise ConfigError("With an output block, leave key_names unset.")
    layout = segmentation.SegmentationLayout.from_samples([s for b in blocks for s in b.samples])
    batching = reader_plan.batching_of(reader, batch_size, is_endless=epochs <= 0)
    plan = Plan(
        source=RecordSource(
            sources, dataclasses.replace(layout, options=image_options.of_reader(reader))
        ),
        order=Order(
            epochs=epochs if epochs > 0 else None,
            shuffle=reader.shuffle,
            reshuffles=reader.reshuffle_each_iteration,
            record_buffer=_shuffle_buffer(reader, sources),
        ),
        shard=input_context and Shard.of(input_context),
        batching=batching and dataclasses.replace(batching, ignore_label=ignore_label),
        form=segmentation.InputImageNames() if renames else None,
        seed=reader.seed if reader.HasField("seed") else None,
        strict=reader.strict,
        parallelism=_first_set(reader, "num_parallel_calls", "num_readers") or reader.num_readers,
        prefetch=reader.prefetch_queue_capacity,
        index_dir=reader.index_dir or None,
        kernel_device=engine_options.kernel_device(reader),
    )
    engine = engine_options.engine_of(
        reader, plan.records, (), segmentation_config.BATCH_ONLY, prefers_batch=prefers_batch_engine
    )
    if engine is Engine.BATCH:
        plan = engine_options.on_batch_engine(plan, reader, input_context)
    elif start_step:
        raise ConfigError(
            "start_step needs engine: BATCH in a segmentation reader. Or save the iterator in a "
            "tf.train.Checkpoint."
        )
    plan = draw_ids.with_steps(plan, (FitToBlock(sizes), *later))
    if reader.HasField("output"):
        plan = output_plan.added_to(plan, reader, ignore_label)
    plan = plan_checks.checked(plan)
    return engine_options.with_state(reader_plan.started_at(plan, start_step), state)


def padding_label(ignore_labels: Sequence[int]) -> int:
    """Which of a reader's ignore labels fills the margins."""
    if any(label not in range(256) for label in ignore_labels):
        raise ConfigError(f"ignore_label is {list(ignore_labels)}, but labels run from 0 to 255.")
    if not ignore_labels or keys.IGNORE_LABEL in ignore_labels:
        return keys.IGNORE_LABEL
    return ignore_labels[0]


def ignore_labels(reader: Any) -> list[int]:
    """Of a reader of either dialect. The one that pads comes first."""
    listed = getattr(reader, "ignore_label", ())
    return [padding_label(listed), *listed]


def _check(reader: InputReader, num_epoch: Any) -> None:
    if num_epoch is not None and not isinstance(num_epoch, numbers.Integral):
        raise ConfigError(f"num_epoch is {num_epoch!r}; give an integer, where 0 is endless.")
    if reader.prefetch_queue_capacity < -1:
        raise ConfigError(
            f"prefetch_queue_capacity is {reader.prefetch_queue_capacity}; give 0 or more, or -1 "
            "to let tf.data choose."
        )
    for name, instead in _IGNORED_FIELDS.items():
        if reader.HasField(name):
            _LOG.warning("%s has no effect: %s.", name, instead)


def _first_set(reader: InputReader, *names: str) -> int | None:
    """For one setting that versions of the dialect name differently."""
    given = [name for name in names if reader.HasField(name)]
    if not given:
        return None
    if getattr(reader, given[0]) == 0:
        raise ConfigError(f"{given[0]} is 0; give 1 or more, or leave it unset.")
    for name in given[1:]:
        _LOG.warning("%s has no effect, because %s is set.", name, given[0])
    return getattr(reader, given[0])


def _shuffle_buffer(reader: InputReader, sources: Sequence[FileSet]) -> int:
    if not reader.shuffle:
        return 1
    fit = max(2, _BUFFER_BYTES // (1 + sum(source.record_bytes for source in sources)))
    return _first_set(reader, "shuffle_buffer", "queue_capacity") or min(reader.shuffle_buffer, fit)


def _blocks(reader: InputReader) -> list[_Block]:
    mixed = len(reader.tf_record_input_reader) > 1
    limit = image_options.max_record_bytes(reader)
    blocks = []
    for number, given in enumerate(reader.tf_record_input_reader, 1):
        block = TFRecordInputReader(
            **{name: getattr(reader, name) for name in _INHERITED if reader.HasField(name)}
        )
        block.MergeFrom(given)
        name = f"tf_record_input_reader {number} ({', '.join(block.input_path) or 'no path'})"
        gives_none = mixed and given.HasField("num_examples") and not given.num_examples
        if gives_none or not block.repetitions:
            _LOG.warning("%s is left out: its repetitions or num_examples is 0.", name)
        else:
            blocks.append(_block(block, name, reader, mixed=mixed, max_record_bytes=limit))
    if not blocks:
        raise ConfigError(
            "The reader has no block to read. Add one, as in "
            'tf_record_input_reader { input_path: "train.record" num_examples: 2975 }.'
        )
    return blocks


def _block(
    block: TFRecordInputReader,
    name: str,
    reader: InputReader,
    *,
    mixed: bool,
    max_record_bytes: int,
) -> _Block:
    if not block.input_path:
        raise ConfigError(f"{name} needs an input_path.")
    size, count = _size(block, name), block.num_examples
    if any(map(_names_noise, block.input_path)):
        record = _noise_record(block, size, name)
        quota = Quota(count, block.repetitions)
        file = RecordFile(block.input_path[0], max_record_bytes=max_record_bytes)
        source = FileSet((file,), len(record), 1.0, quota, record)
        return _Block(source, size, [record_pb2.Example.FromString(record).features])
    found = record_files.find_record_files(
        block.input_path, max_record_bytes, strict=reader.strict, index_dir=reader.index_dir or None
    )
    if mixed and not count:
        _LOG.info("%s has no num_examples, so its records are being counted.", name)
        count = sum(1 for file in found for _ in framing.payloads(file))
    sample = sampling.sample(found)
    source = FileSet(found, sample.record_bytes, quota=Quota(count, block.repetitions))
    return _Block(source, size, sample.features)


def _size(block: TFRecordInputReader, name: str) -> BlockSize:
    for pair in (("rheight", "rwidth"), ("height", "width")):
        height, width = (getattr(block, field) for field in pair)
        if height and width:
            return BlockSize(height, width, resize=pair[0] == "rheight")
        if height or width:
            raise ConfigError(
                f"In {name}, {pair[0]} is {height or 'unset'} but {pair[1]} is "
                f"{width or 'unset'}; give both, or neither."
            )
    return BlockSize()


def _names_noise(path: str) -> bool:
    return path.endswith(".dist") and not files.exists(path)


def _noise_record(block: TFRecordInputReader, size: BlockSize, name: str) -> bytes:
    kind = os.path.basename(block.input_path[0]).removesuffix(".dist").lower()
    if kind not in segmentation.NOISE_KINDS or len(block.input_path) > 1:
        choices = ", ".join(f"{known}.dist" for known in segmentation.NOISE_KINDS)
        raise ConfigError(f"{name}: a noise source is a block with one path, of {choices}.")
    if not (block.num_examples and size.height):
        raise ConfigError(f"{name} is generated, so it needs num_examples, height and width.")
    return segmentation.noise_record(kind, size.height, size.width)


def _padding_to(shape: Shape, ignore_label: int) -> Step:
    """From "H,W" or [H, W], where -1 or None leaves a side as it is."""
    try:
        height, width = map(int, shape.split(",")) if isinstance(shape, str) else shape
    except (TypeError, ValueError):
        height = width = 0
    sides = [None if side == -1 else side for side in (height, width)]
    if not all(s is None or (isinstance(s, numbers.Integral) and int(s) > 0) for s in sides):
        raise ConfigError(
            f'pad_to_shape is {shape!r}; give a height and a width, as in "1025,2049". -1 leaves '
            "a side as it is."
        )
    return label_maps.PadToShape(
        sides[0] and int(sides[0]), sides[1] and int(sides[1]), ignore_label
    )


def _for_evaluation(config: EvalInputType, ignore_label: int) -> tuple[Step, ...]:
    name = config.WhichOneof("eval_input_type")
    if name is None:
        return ()
    size = getattr(config, name)
    if not (size.height and size.width):
        raise ConfigError(f"{name} needs a height and a width.")
    if name == "padded_eval_input":
        return (label_maps.PadToShape(size.height, size.width, ignore_label),)
    return (label_maps.RandomImageCrop(size.height, size.width),)
