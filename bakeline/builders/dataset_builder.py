"""From a config to a tf.data.Dataset, or to batches on a device.

TensorFlow is imported only by what needs it, so that PyTorch and JAX programs never load it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from bakeline.builders.people import people_builder
from bakeline.builders.planning import (
    build_plan,
    file_order,
    plan_checks,
    reader_plan,
    segmentation_plan,
    step_builder,
)
from bakeline.data.core.plan import Engine, Plan
from bakeline.data.engine import frameworks, ranks
from bakeline.data.engine.fallback import Fallback
from bakeline.data.engine.loader import Loader
from bakeline.data.steps.user_step import UserStep
from bakeline.errors import ConfigError
from bakeline.protos import segmentation_reader_pb2
from bakeline.protos.input_reader_pb2 import InputReader

if TYPE_CHECKING:
    import tensorflow as tf

    ShardFn = Callable[[tf.data.Dataset], tf.data.Dataset]

__all__ = [
    "build",
    "build_on_device",
    "make_initializable_iterator",
    "read_dataset",
    "shard_function_for_context",
]


_ORDER_OF_2018 = (
    "transform_input_data_fn",
    "batch_size",
    "max_num_boxes",
    "num_classes",
    "spatial_image_shape",
    "num_additional_channels",
)


def build(input_reader_config: Any, *arguments: Any, **options: Any) -> tf.data.Dataset:
    """Builds the dataset that a config describes.

    A dict, or a list of them, gives a person dataset, which is indexed like a list.

    Both of the Object Detection API's argument orders work:

        build(reader, batch_size, transform_input_data_fn, input_context, reduce_to_frame_fn)
        build(reader, transform_input_data_fn, batch_size, max_num_boxes, num_classes,
              spatial_image_shape, num_additional_channels)

    A segmentation reader takes the arguments of `segmentation_plan.to_plan`:

        build(reader, num_epoch, *, batch_size, steps, eval_input_type, pad_to_shape,
              input_context, start_step, state)

    On GRAPH, an iterator checkpoint holds the shuffle buffer, so GLOBAL makes it much smaller. Near
    an iteration's end it loses that iteration's number, so prefer num_epochs to `repeat`.
    strategy.experimental_distribute_dataset works too, but every worker then reads everything, and
    the parts are disjoint only with a seed.

    Args:
        input_reader_config: an InputReader.
        batch_size: None gives single examples. With input_context, the size over all replicas.
        transform_input_data_fn: maps an example's dict to any structure, after the reader's steps.
        input_context: a tf.distribute.InputContext. Each pipeline gets its own part of each epoch.
        reduce_to_frame_fn: (dataset, map_fn, batch_size, reader) -> dataset, before the transform.
            BATCH takes only that of `inputs.get_reduce_to_frame_fn`.
        max_num_boxes: in a batch, per-box keys are padded to this length, or cut with a warning.
        num_classes: likewise, the columns of one-hot classes.
        spatial_image_shape: likewise, the [height, width] of images and masks.
        num_additional_channels: overrides the reader's field.
        shard: (index, count) gives one of so many disjoint parts of each epoch. If the reader
            shuffles, BATCH repeats a few examples to make their lengths equal.
        start_step: starts at this element (a batch, if batched), in constant time. It needs a seed
            and engine BATCH or shuffle_mode GLOBAL. On BATCH, filters and skipped records are
            allowed, but what comes before the start is then read again.
        state: on BATCH, continues from a `state_dict()`, or from a list with every worker's.
        user_steps: the function of each `user_step` in the config, by name.

    Raises:
        ValueError: the config is wrong, or a path matches no file.
    """
    if people_builder.is_config(input_reader_config):
        if arguments or options:
            raise TypeError("build() takes only a dict config. dataloader_builder makes batches.")
        return people_builder.build(input_reader_config)
    shard = options.pop("shard", None)
    if isinstance(input_reader_config, segmentation_reader_pb2.InputReader):
        return _dataset(
            segmentation_plan.to_plan(input_reader_config, *arguments, **options), shard
        )
    reader = reader_plan.as_reader(input_reader_config)
    if "num_epoch" in options:
        raise TypeError(
            "num_epoch is for a segmentation reader, and this is a main InputReader. Set its "
            "num_epochs, or add a segmentation field such as num_examples to the config."
        )
    named: dict[str, Any] = {}
    if _is_order_of_2018(arguments):
        if len(arguments) > len(_ORDER_OF_2018):
            raise TypeError(f"build() takes at most {len(_ORDER_OF_2018) + 1} positional arguments")
        arguments, named = (), dict(zip(_ORDER_OF_2018, arguments, strict=False))
    options["user_steps"] = options.get("user_steps") or {}
    to_plan: Callable[..., Plan] = build_plan.to_plan
    return _dataset(plan_checks.checked(to_plan(reader, *arguments, **named, **options)), shard)


def build_on_device(
    input_reader_config: Any,
    batch_size: int,
    kernel_step: UserStep | None = None,
    input_context: tf.distribute.InputContext | None = None,
    *,
    framework: str = "tensorflow",
    shard: tuple[int, int] | None = None,
    start_step: int = 0,
    state: Any = None,
    user_steps: step_builder.UserSteps = None,
) -> Any:
    """Like `build`, but the batches stay on the GPU that ran the reader's last steps.

    Returns a Python iterable of dicts, for an eager training loop. Where the kernel steps run on
    the CPU, the batches are there too. It runs on the batch engine, unless the reader has
    `engine: GRAPH`, compressed files or a data_service. There it has `len`, `set_epoch`,
    `state_dict` and `load_state_dict`.

    Args:
        input_reader_config: an InputReader of either dialect.
        batch_size: for this rank; but with input_context, the size over all replicas.
        kernel_step: a `bakeline.kernel_step` that runs after the reader's steps.
        input_context: as for `build`.
        framework: whose tensors to give, through DLPack: "tensorflow", "torch" or "jax". "array"
            gives CuPy arrays, or NumPy arrays on the CPU.
        shard: as for `build`. By default, a reader that shuffles is divided among the ranks of
            torch.distributed, or JAX's processes. (0, 1) turns that off.
        start_step: as for `build`.
        state: as for `build`.
        user_steps: as for `build`.
    """
    library = _framework(framework)
    if not batch_size:
        raise ConfigError("Results stay on the GPU a batch at a time; give a batch_size.")
    options: dict[str, Any] = {
        "input_context": input_context,
        "start_step": start_step,
        "state": state,
        "prefers_batch_engine": True,
    }
    if isinstance(input_reader_config, segmentation_reader_pb2.InputReader):
        if kernel_step or user_steps:
            raise ConfigError("A segmentation reader takes neither kernel_step nor user_steps.")
        plan = segmentation_plan.to_plan(input_reader_config, batch_size=batch_size, **options)
    else:
        reader = reader_plan.as_reader(input_reader_config)
        plan = build_plan.to_plan(
            reader, batch_size, kernel_step, user_steps=user_steps or {}, **options
        )
        plan = plan_checks.checked(plan)
    if plan.transform:
        raise ConfigError(
            "build_on_device can add only a bakeline.kernel_step that names no device of its own. "
            "Apply other functions to its batches."
        )
    plan = ranks.with_shard(plan, shard)
    if plan.engine is Engine.BATCH:
        return Loader(plan, _fallback, library, seed=library.seed() if plan.seed is None else None)
    from bakeline.data.tf.host_batches import HostBatches

    return HostBatches(plan, library)


def read_dataset(
    file_read_func: Callable[[tf.Tensor], tf.data.Dataset],
    input_files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    config: InputReader,
    filename_shard_fn: ShardFn | None = None,
) -> tf.data.Dataset:
    """Returns the files' undecoded records: interleaved, repeated and shuffled.

    Args:
        file_read_func: maps a path to its records, as tf.data.TFRecordDataset does.
        input_files: paths or globs. Each must match a file.
        config: gives `shuffle` and its two buffer sizes, `seed`, `num_epochs`, `num_readers`,
            `read_block_length` and `sample_from_datasets_weights`, one for each of input_files.
            Its own paths, `sample_1_of_n_examples`, decoding, steps and engine are for `build`.
        filename_shard_fn: maps the dataset of paths to this worker's part, before any shuffle.

    Raises:
        ValueError: the config is wrong, or a path matches no file (also a RuntimeError).
    """
    from bakeline.data.tf.file_dataset import read_files

    reader = reader_plan.as_reader(config)
    order, weights = file_order.order_of(reader), list(reader.sample_from_datasets_weights)
    paths = [input_files] if isinstance(input_files, str | os.PathLike) else input_files
    sources = file_order.sources([os.fspath(path) for path in paths], weights)
    seed = reader.seed if reader.HasField("seed") else None
    return read_files(file_read_func, sources, order, seed, filename_shard_fn)


def shard_function_for_context(input_context: tf.distribute.InputContext | None) -> ShardFn | None:
    """The filename_shard_fn that gives each input pipeline every n-th file."""
    if input_context is None:
        return None
    count, index = input_context.num_input_pipelines, input_context.input_pipeline_id
    return lambda names: names.shard(count, index)


def make_initializable_iterator(dataset: tf.data.Dataset) -> tf.compat.v1.data.Iterator:
    """See `dataset_util.make_initializable_iterator`."""
    from bakeline.data import dataset_util

    return dataset_util.make_initializable_iterator(dataset)


def _dataset(plan: Plan, shard: Any) -> tf.data.Dataset:
    from bakeline.data.tf import datasets

    if plan.form and plan.form.gives_lists:
        raise ConfigError("form: TORCHVISION gives lists, so it needs build_on_device.")
    return datasets.dataset(ranks.with_shard(plan, shard))


def _fallback() -> Fallback:
    from bakeline.data.tf import fallback

    return fallback


def _framework(name: str) -> frameworks.Framework:
    if name == "tensorflow":
        from bakeline.data.tf.handover import TENSORFLOW

        return TENSORFLOW
    others = {"array": frameworks.Framework, "torch": frameworks.Torch, "jax": frameworks.Jax}
    if name not in others:
        raise ConfigError(f"framework is {name!r}; choose one of {['tensorflow', *others]}.")
    return others[name]()


def _is_order_of_2018(arguments: Sequence[Any]) -> bool:
    first, second, third = [*arguments, None, None, None][:3]
    later_is_a_size = any(isinstance(value, int) for value in (second, third))
    return callable(first) or (first is None and (later_is_a_size or len(arguments) > 4))
