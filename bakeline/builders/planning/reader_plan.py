"""Makes the Plan of an InputReader."""

import dataclasses
import functools
import logging
import numbers
from collections.abc import Sequence
from typing import Any

from bakeline.builders import decoder_builder
from bakeline.builders.planning import (
    draw_ids,
    engine_options,
    file_order,
    image_options,
    output_plan,
    record_checks,
    step_builder,
    volume_plan,
)
from bakeline.data.core.plan import (
    Batching,
    Engine,
    FileSet,
    Identities,
    Layout,
    Order,
    Plan,
    RecordSource,
    Service,
    Shard,
    Source,
)
from bakeline.data.core.records import RecordFile
from bakeline.data.core.step import FilterStep, SplitStep, Step
from bakeline.data.core.warning_log import OnBadAnnotation
from bakeline.data.layouts import declared, imagenet, segmentation, tensor, volume
from bakeline.data.layouts.sequence import SequenceLayout
from bakeline.data.storage import record_files, sampling
from bakeline.errors import ConfigError, did_you_mean
from bakeline.protos import input_reader_pb2, record_pb2
from bakeline.protos.input_reader_pb2 import InputReader

_LOG = logging.getLogger("bakeline")

_VOLUME_BUFFER_BYTES = 512 << 20

_MOST_REOPENED = 64  # files of one source, to fill its shuffle buffer
_POSITIVE_FIELDS = ("sample_1_of_n_examples", "num_parallel_batches", "num_parallel_map_calls")
_IGNORED_FIELDS = {
    "prefetch_size": "num_prefetch_batches",
    "queue_capacity": "shuffle_buffer_size",
    "min_after_dequeue": "shuffle_buffer_size",
}


def to_plan(
    reader: InputReader,
    *,
    batch_size: int | None = None,
    input_context: Any = None,
    for_model: bool = False,
    user_steps: step_builder.UserSteps = None,
    later_steps: Sequence[Step] = (),
    prefers_batch_engine: bool = False,
) -> Plan:
    """Returns the plan of a reader alone. Callers add their own steps to it, and then check it.

    for_model says that those are an input function's, whose augmentations are later_steps.
    """
    _check(reader, for_model)
    reader = volume_plan.with_defaults(reader)
    batch_size = replica_batch_size(batch_size, input_context)
    settings = image_options.step_settings(reader)
    steps = tuple(step_builder.build_all(reader.step, settings, user_steps))
    records = None if reader.HasField("volume_input_reader") else _records(reader)
    engine = engine_options.engine_of(
        reader, records, [*steps, *later_steps], prefers_batch=prefers_batch_engine
    )
    source: Source
    if records is None:
        source, steps = volume_plan.of_reader(reader, steps)
    else:
        steps = record_checks.with_crops_that_act(steps, records)
        on_batch = engine is Engine.BATCH
        source, steps = volume_plan.of_records(reader, records, steps, on_batch=on_batch)
        if isinstance(records.layout, SequenceLayout) and not for_model:
            image_options.refuse(reader, "sequences, whose frames dataset_builder leaves encoded")
    in_flight = reader.num_parallel_batches * (batch_size or 0) or reader.num_parallel_map_calls
    plan = Plan(
        source=source,
        order=_order(reader, source, engine),
        shard=input_context and Shard.of(input_context),
        batching=batching_of(reader, batch_size, is_endless=not reader.num_epochs),
        seed=reader.seed if reader.HasField("seed") else None,
        strict=reader.strict,
        skip_bad_records=reader.on_bad_record == input_reader_pb2.SKIP,
        on_bad_annotation=OnBadAnnotation[
            reader.BadAnnotationPolicy.Name(reader.on_bad_annotation)
        ],
        index_dir=reader.index_dir or None,
        service=_service(reader),
        kernel_device=engine_options.kernel_device(reader),
        parallelism=in_flight,
        prefetch=reader.num_prefetch_batches,
        approximate_pixels=reader.approximate_pixels,
    )
    if engine is Engine.BATCH:
        plan = engine_options.on_batch_engine(plan, reader, input_context)
    plan = draw_ids.with_steps(plan, steps)
    if reader.HasField("identity_batches"):
        plan = _by_identity(plan, reader)
    return output_plan.added_to(plan, reader) if reader.HasField("output") else plan


def _records(reader: InputReader) -> RecordSource:
    found, skip = _find_sources(reader), reader.on_bad_record == input_reader_pb2.SKIP
    samples = [sampling.sample(source_files, skip_bad_records=skip) for source_files, _ in found]
    sets = tuple(
        FileSet(source_files, sample.record_bytes, weight)
        for (source_files, weight), sample in zip(found, samples, strict=True)
    )
    layout = _layout(reader, samples, [file for each in sets for file in each.files])
    record_checks.require_use(reader, layout)
    return RecordSource(sets, layout)


def batching_of(reader: Any, size: int | None, *, is_endless: bool) -> Batching | None:
    """Of either dialect. Where no batch can be short, their size is static by default."""
    if not size:
        return None
    drops = reader.drop_remainder if reader.HasField("drop_remainder") else is_endless or size == 1
    return Batching(size, drops)


def _by_identity(plan: Plan, reader: InputReader) -> Plan:
    config = reader.identity_batches
    if not (config.feature and config.p and config.k):
        raise ConfigError(
            'identity_batches needs all of its fields, as in feature: "pid" p: 18 k: 4.'
        )
    size = config.p * config.k
    conflicts = {
        f"a batch size other than p * k = {size}": plan.batching and plan.batching.size != size,
        "group_by_aspect_ratio": reader.group_by_aspect_ratio,
        "shuffle: false": not reader.shuffle,
        "sample_1_of_n_examples": plan.order.keep_one_in > 1,
        "sample_from_datasets_weights": reader.sample_from_datasets_weights,
        "on_bad_record: SKIP": plan.skip_bad_records,
        "data_service": plan.service,
        "a filter step": any(isinstance(step, FilterStep) for step in plan.steps),
    }
    for conflict, applies in conflicts.items():
        if applies:
            raise ConfigError(f"identity_batches cannot be combined with {conflict}.")
    identities = Identities(config.feature, config.p, config.k)
    return dataclasses.replace(
        plan,
        source=dataclasses.replace(plan.records, identity=config.feature),
        order=dataclasses.replace(plan.order, is_global=True, identities=identities),
        batching=Batching(size),
    )


def started_at(plan: Plan, step: int) -> Plan:
    """The plan whose first element is that one. Call it last, when all steps are known."""
    if not isinstance(step, numbers.Integral) or step < 0:
        raise ConfigError(f"start_step is {step!r}; give an integer from 0 up.")
    if step == 0:
        return plan
    uncounted = [s for s in plan.steps if isinstance(s, FilterStep | SplitStep)]
    obstacles: dict[str, Any] = {
        "it needs shuffle_mode: GLOBAL, or engine: BATCH": not plan.order.is_global,
        "without a seed, the earlier run's stream cannot be known": plan.seed is None,
    }
    if plan.engine is Engine.GRAPH:  # The other passes over the earlier examples.
        obstacles |= {
            "a data_service delivers in no fixed order": plan.service,
            "on_bad_record: SKIP drops an unknown number of records": plan.skip_bad_records,
            "reduce_to_frame_fn changes the number of examples": plan.regroup,
            f"the filter or split {uncounted[:1]} changes the number of examples": uncounted,
        }
    for reason, applies in obstacles.items():
        if applies:
            raise ConfigError(
                f"start_step cannot find element {step}: {reason}. Or save the iterator in a "
                "tf.train.Checkpoint."
            )
    start = int(step) * (plan.batching.size if plan.batching else 1)
    return dataclasses.replace(plan, order=dataclasses.replace(plan.order, start=start))


def _check(reader: InputReader, for_model: bool) -> None:
    if reader.HasField("external_input_reader"):
        raise ConfigError("external_input_reader is not supported; use tf_record_input_reader.")
    if reader.HasField("output") and for_model:
        raise ConfigError(
            "An output block is for dataset_builder. The input functions give what the config's "
            "model takes, so remove it."
        )
    if reader.HasField("volume_input_reader"):
        if for_model:
            raise ConfigError(
                "A volume_input_reader is for dataset_builder, not a detection model."
            )
    elif not reader.tf_record_input_reader.input_path:
        raise ConfigError(
            "The reader has no input path. Add one, as in "
            'tf_record_input_reader { input_path: "train-*.tfrecord" }.'
        )
    file_order.require_positive(reader, *_POSITIVE_FIELDS)
    if reader.num_prefetch_batches < -1:
        raise ConfigError(
            f"num_prefetch_batches is {reader.num_prefetch_batches}; give 0 or more, or -1 to "
            "let tf.data choose."
        )
    for field, _ in reader.ListFields():
        if successor := _IGNORED_FIELDS.get(field.name):
            _LOG.warning("%s has no effect. %s replaces it.", field.name, successor)


def _service(reader: InputReader) -> Service | None:
    if not reader.HasField("data_service"):
        return None
    if not reader.data_service.address:
        raise ConfigError('data_service needs the dispatcher, as in address: "localhost:5050".')
    return Service(reader.data_service.address, reader.data_service.job_name or None)


def replica_batch_size(size: Any, context: Any) -> int | None:
    if size is not None and (not isinstance(size, numbers.Integral) or int(size) < 0):
        raise ConfigError(f"batch_size is {size!r}; give a positive integer, or None.")
    if context and not size:
        raise ConfigError(
            "input_context needs batch_size, the size of all replicas' batches together."
        )
    if not size:
        return None
    return context.get_per_replica_batch_size(int(size)) if context else int(size)


def _find_sources(reader: InputReader) -> list[tuple[tuple[RecordFile, ...], float]]:
    """Each source's files and weight."""
    find = functools.partial(
        record_files.find_record_files,
        max_record_bytes=image_options.max_record_bytes(reader),
        strict=reader.strict,
        skip_bad_records=reader.on_bad_record == input_reader_pb2.SKIP,
        index_dir=reader.index_dir or None,
    )
    paths, weights = reader.tf_record_input_reader.input_path, reader.sample_from_datasets_weights
    return [(find(own), w) for own, w in file_order.weighted(paths, weights, "input paths")]


def _layout(
    reader: InputReader, samples: Sequence[sampling.Sample], files: Sequence[RecordFile]
) -> Layout:
    if reader.feature:
        return _declared_layout(reader, samples[0].features[0], files)
    layout = reader.layout
    if layout == input_reader_pb2.DETECT:
        if samples[0].has(volume.VERSION_KEY):
            layout = input_reader_pb2.VOLUME
        elif reader.input_type == input_reader_pb2.TF_SEQUENCE_EXAMPLE or samples[0].is_sequence:
            layout = input_reader_pb2.SEQUENCE
        elif segmentation.recognizes(samples[0].features[0].feature):
            layout = input_reader_pb2.SEGMENTATION
        elif tensor.describes(samples[0].features[0]):
            layout = input_reader_pb2.TENSOR
        elif record_checks.are_for_a_classifier(reader, files):
            return declared.DeclaredLayout(imagenet.FEATURES, image_options.of_reader(reader))
    if layout == input_reader_pb2.SEGMENTATION:
        return _segmentation_layout(reader, samples)
    if layout in (input_reader_pb2.TENSOR, input_reader_pb2.VOLUME):
        image_options.refuse(reader, "tensor and volume records, which are read as they are stored")
    if layout == input_reader_pb2.TENSOR:
        return tensor.TensorLayout.from_samples([f for sample in samples for f in sample.features])
    if layout == input_reader_pb2.VOLUME:
        return volume.VolumeLayout.from_samples([f for sample in samples for f in sample.features])
    return decoder_builder.build(reader, sequence=layout == input_reader_pb2.SEQUENCE).layout


def _declared_layout(
    reader: InputReader, first: record_pb2.Features, files: Sequence[RecordFile]
) -> Layout:
    if reader.layout != input_reader_pb2.DETECT:
        raise ConfigError("The reader has both a layout and features. Keep one of the two.")
    features = tuple(declared.Feature(**step_builder.plain_fields(f)) for f in reader.feature)
    for feature in features:
        may_be_empty = -1 in feature.shape and feature.type in ("INT64", "FLOAT", "BYTES")
        if feature.key in first.feature:
            continue
        if not (may_be_empty and record_checks.has_key(files, feature.key)):
            raise ConfigError(
                f'The first record has no feature "{feature.key}", only {sorted(first.feature)}.'
                f"{did_you_mean(feature.key, first.feature)}"
            )
    if all(feature.type != "IMAGE" for feature in features):
        image_options.refuse(reader, "features of which none has type: IMAGE")
    return declared.DeclaredLayout(features, image_options.of_reader(reader))


def _segmentation_layout(reader: InputReader, samples: Sequence[sampling.Sample]) -> Layout:
    layout = segmentation.SegmentationLayout.from_samples([f for s in samples for f in s.features])
    return dataclasses.replace(layout, options=image_options.of_reader(reader))


def _order(reader: InputReader, given: Source, engine: Engine) -> Order:
    sources, layout = (given.sets, given.layout) if isinstance(given, RecordSource) else ((), None)
    record_buffer, block_length = reader.shuffle_buffer_size, reader.read_block_length
    record_bytes = sum(source.record_bytes for source in sources)
    has_buffer = reader.shuffle and engine is Engine.GRAPH
    if has_buffer and not reader.HasField("shuffle_buffer_size"):
        # More than two epochs would shuffle no better, and take seconds to read file by file.
        found = [file for source in sources for file in source.files]
        if count := sampling.count_if_few(found, record_buffer // 8):
            record_buffer = 2 * count
    if isinstance(layout, volume.VolumeLayout | tensor.TensorLayout):  # the defaults suit JPEGs
        if not reader.HasField("shuffle_buffer_size"):
            record_buffer = min(record_buffer, max(2, _VOLUME_BUFFER_BYTES // record_bytes))
        if not reader.HasField("read_block_length"):
            block_length = 1
    is_global = reader.shuffle_mode == input_reader_pb2.GLOBAL
    source_buffers: tuple[int, ...] = ()
    if (
        len(sources) > 1
        and has_buffer
        and not (is_global or reader.HasField("shuffle_buffer_size"))
    ):
        source_buffers = tuple(_own_buffer(s, record_buffer, reader.num_epochs) for s in sources)
    return Order(
        epochs=reader.num_epochs or None,
        shuffle=reader.shuffle,
        reshuffles=reader.reshuffle_each_iteration,
        record_buffer=record_buffer,
        source_buffers=source_buffers,
        file_buffer=reader.filenames_shuffle_buffer_size,
        readers=reader.num_readers,
        block_length=block_length,
        keep_one_in=reader.sample_1_of_n_examples,
        is_global=is_global,
        by_aspect_ratio=reader.group_by_aspect_ratio,
    )


def _own_buffer(source: FileSet, record_buffer: int, epochs: int) -> int:
    """Two epochs of a source of a mix, if a full buffer would reopen its files over and over."""
    count = sampling.count_if_few(source.files, record_buffer // 8)
    if not count:
        return record_buffer
    reopened = (min(record_buffer // count, epochs or record_buffer) - 2) * len(source.files)
    return 2 * count if reopened > _MOST_REOPENED else record_buffer


def as_reader(config: Any) -> InputReader:
    """Accepts our InputReader, and the Object Detection API's, whose fields have our numbers."""
    if isinstance(config, InputReader):
        return config
    if (
        getattr(getattr(config, "DESCRIPTOR", None), "full_name", "")
        == "object_detection.protos.InputReader"
    ):
        return InputReader.FromString(config.SerializeToString())
    raise ConfigError(
        f"Expected an InputReader, not a {type(config).__name__}. Load one with "
        "config_util.read_input_reader(path)."
    )
