"""Which engine a reader runs on, and the settings that only the batch engine has."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

from bakeline.builders.planning import output_plan
from bakeline.data.core.kernel_step import KernelDevice
from bakeline.data.core.plan import Engine, Plan, RecordSource, Source
from bakeline.data.core.step import Step
from bakeline.data.storage.files import is_unknown_to_tensorflow
from bakeline.errors import ConfigError
from bakeline.protos import input_reader_pb2
from bakeline.protos.input_reader_pb2 import InputReader

_BATCH_FIELDS = ("output_device", "cache_gib", "num_threads", "jpeg_decoder")
# Of the main dialect:
_BATCH_INPUTS = ("volume_input_reader", "include_valid_mask", "group_by_aspect_ratio")
_MOST_THREADS = 1024


def engine_of(
    reader: Any,
    records: RecordSource | None,
    steps: Iterable[Step] = (),
    batch_only: Iterable[str] = (),
    *,
    prefers_batch: bool,
) -> Engine:
    """Takes a reader of either dialect, all steps of its pipeline, and further fields.

    A reader that leaves the choice open gets BATCH if it needs that, or prefers it and can have it.
    """
    needs = [name for name in (*_BATCH_FIELDS, *batch_only) if getattr(reader, name)]
    needs += [field.name for field, on in reader.ListFields() if on and field.name in _BATCH_INPUTS]
    needs += ["output"] * output_plan.changes_examples(reader)
    needs += [need for step in steps for need in step.batch_only_parts()]
    needs += [
        "step user_step" for each in getattr(reader, "step", ()) if each.HasField("user_step")
    ]
    if needs and reader.HasField("engine") and reader.engine == input_reader_pb2.GRAPH:
        raise ConfigError(f"{needs[0]} needs engine: BATCH, but the reader has engine: GRAPH.")
    if needs or reader.engine == input_reader_pb2.BATCH:
        return Engine.BATCH
    given = {field.name for field, _ in reader.ListFields()}
    if not records or given & {"engine", "data_service"} or _compressed(records):
        return Engine.GRAPH
    is_wanted = prefers_batch or any(is_unknown_to_tensorflow(f.path) for f in records.files)
    return Engine.BATCH if is_wanted else Engine.GRAPH


def _compressed(source: Source) -> list[str]:
    files = source.files if isinstance(source, RecordSource) else ()
    return [file.path for file in files if file.compression]


def choose(reader: Any, engine: Engine) -> None:
    """Edits a reader. For GRAPH, that clears the fields that it would refuse."""
    reader.engine = input_reader_pb2.Engine.Value(engine.name)
    for name in _BATCH_FIELDS if engine is Engine.GRAPH else ():
        reader.ClearField(name)


def kernel_device(reader: Any) -> KernelDevice:
    kind = input_reader_pb2.KernelDevice.Name(reader.kernel_device)
    return KernelDevice(
        kind, reader.kernel_gpu_index if reader.HasField("kernel_gpu_index") else None
    )


def on_batch_engine(plan: Plan, reader: Any, input_context: Any) -> Plan:
    if compressed := _compressed(plan.source):
        raise ConfigError(
            f"{compressed[0]} is compressed, but the batch engine reads records by their offsets. "
            "Rewrite the files with `bakeline convert --format=records`, or set engine: GRAPH."
        )
    if plan.service:
        raise ConfigError(
            "data_service runs tf.data operations, and the batch engine has none. Remove it, or "
            "set engine: GRAPH."
        )
    is_shared = input_context and (
        input_context.num_replicas_in_sync > input_context.num_input_pipelines
    )
    if is_shared and reader.output_device == InputReader.GPU:
        raise ConfigError(
            "output_device: GPU gives batches on one GPU, but this input pipeline feeds several "
            "replicas. Remove it: tf.distribute copies each batch to its replica."
        )
    if not 0 <= reader.cache_gib < math.inf:
        raise ConfigError(f"cache_gib is {reader.cache_gib:g}; give a number from 0 up.")
    if reader.num_threads > _MOST_THREADS:
        raise ConfigError(f"num_threads is {reader.num_threads}; give at most {_MOST_THREADS}.")
    return dataclasses.replace(
        plan,
        engine=Engine.BATCH,
        order=dataclasses.replace(plan.order, is_global=True),
        output_on_gpu=reader.output_device == InputReader.GPU,
        cache_bytes=int(reader.cache_gib * 2**30),
        jpeg_decoder=InputReader.JpegDecoder.Name(reader.jpeg_decoder),
        threads=reader.num_threads,
    )


def with_state(plan: Plan, state: Any) -> Plan:
    if state is None:
        return plan
    if plan.engine is not Engine.BATCH:
        raise ConfigError("state needs engine: BATCH in the reader.")
    if plan.order.start:
        raise ConfigError("Give either state or start_step. Each says where to start.")
    return dataclasses.replace(plan, state=state)
