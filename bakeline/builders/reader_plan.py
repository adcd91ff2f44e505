"""Lowers an InputReader to a Plan."""

from collections.abc import Callable
from typing import Any

from bakeline.builders import step_builder
from bakeline.data import files, sampling
from bakeline.data.bridge import KernelDevice
from bakeline.data.bridge.user_step import UserStep
from bakeline.data.layouts import volume
from bakeline.data.plan import Batching, Layout, Order, Plan, Source
from bakeline.errors import ConfigError, DataError
from bakeline.protos import input_reader_pb2
from bakeline.protos.input_reader_pb2 import InputReader

_VOLUME_BUFFER_BYTES = 512 << 20

_POSITIVE_FIELDS = (
    "shuffle_buffer_size",
    "filenames_shuffle_buffer_size",
    "sample_1_of_n_examples",
    "num_readers",
    "read_block_length",
    "num_parallel_batches",
    "num_parallel_map_calls",
)


def lower(
    reader: InputReader,
    *,
    batch_size: int | None = None,
    transform: Callable[..., Any] | None = None,
) -> Plan:
    _check(reader)
    steps = tuple(step_builder.build(step) for step in reader.step)
    if isinstance(transform, UserStep) and transform.device is None:
        steps, transform = (*steps, transform), None
    found = files.find_record_files(reader.tf_record_input_reader.input_path)
    sample = sampling.sample(found)
    layout = _layout(sample, found[0].path)
    return Plan(
        sources=(Source(found, sample.record_bytes),),
        layout=layout,
        order=_order(reader, layout, sample.record_bytes),
        steps=steps,
        transform=transform,
        batching=Batching(batch_size, reader.drop_remainder) if batch_size else None,
        seed=reader.seed if reader.HasField("seed") else None,
        kernel_device=KernelDevice(
            input_reader_pb2.KernelDevice.Name(reader.kernel_device), reader.kernel_gpu_index
        ),
        parallelism=(
            reader.num_parallel_batches * batch_size
            if batch_size
            else reader.num_parallel_map_calls
        ),
        prefetch=reader.num_prefetch_batches,
    )


def _check(reader: InputReader) -> None:
    if not reader.tf_record_input_reader.input_path:
        raise ConfigError(
            "The reader has no input path. Add one, as in "
            'tf_record_input_reader { input_path: "train-*.tfrecord" }.'
        )
    for name in _POSITIVE_FIELDS:
        if getattr(reader, name) == 0:
            raise ConfigError(f"{name} is 0; give 1 or more, or leave it unset.")
    if reader.num_prefetch_batches < -1:
        raise ConfigError(
            f"num_prefetch_batches is {reader.num_prefetch_batches}; give 0 or more, or -1 to "
            "let tf.data choose."
        )


def _layout(sample: sampling.Sample, path: str) -> Layout:
    if sample.has(volume.VERSION_KEY):
        return volume.VolumeLayout.from_samples(sample.features)
    raise DataError(
        f"{path}, record 0: this is no volume record. Write one with `bakeline convert`."
    )


def _order(reader: InputReader, layout: Layout, record_bytes: int) -> Order:
    record_buffer, block_length = reader.shuffle_buffer_size, reader.read_block_length
    if isinstance(layout, volume.VolumeLayout):  # the defaults suit JPEGs, 1000 times smaller
        if not reader.HasField("shuffle_buffer_size"):
            record_buffer = min(record_buffer, max(2, _VOLUME_BUFFER_BYTES // record_bytes))
        if not reader.HasField("read_block_length"):
            block_length = 1
    return Order(
        epochs=reader.num_epochs or None,
        shuffle=reader.shuffle,
        record_buffer=record_buffer,
        file_buffer=reader.filenames_shuffle_buffer_size,
        readers=reader.num_readers,
        block_length=block_length,
        keep_one_in=reader.sample_1_of_n_examples,
    )
