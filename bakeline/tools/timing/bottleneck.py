"""Names a profile's bottleneck, and says what to do about it."""

from collections.abc import Iterator

from bakeline.data.core.plan import Engine, Plan, RecordSource
from bakeline.data.layouts.detection import DetectionLayout, Masks
from bakeline.data.layouts.segmentation import IMAGE_KEY, NAME_KEY
from bakeline.data.layouts.tensor import TensorLayout
from bakeline.data.layouts.volume import VolumeLayout
from bakeline.data.steps.detection.model_inputs import ModelInputs
from bakeline.data.storage import sampling
from bakeline.data.volumes.source import VolumeSource
from bakeline.kernels.runtime import streams
from bakeline.tools.timing.cuts import Work
from bakeline.tools.timing.profile import Profile

_SATURATED = 0.7  # of the free cores
_ARRAYS = (VolumeSource, VolumeLayout, TensorLayout)
_SMALL_RECORD_BYTES = 4096
_PNG_MASKS = "Masks stored as floats are slow to parse. Write PNGs, and set mask_type: PNG_MASKS."


def is_cpu_bound(profile: Profile) -> bool:
    return profile.whole.cpu / profile.whole.wall >= _SATURATED * profile.free_cores


def shares(profile: Profile) -> list[float]:
    """Each stage's part of what limits the rate.

    With all cores busy, that is CPU time. Otherwise some stage waits, for a disk, a GPU or its own
    one thread, and only the clock shows it.
    """
    costs = [cost.cpu if is_cpu_bound(profile) else cost.wall for cost in profile.added]
    return [cost / sum(costs) for cost in costs]


def bottleneck(profile: Profile) -> int:
    """An index into the profile's stages."""
    parts = shares(profile)
    return parts.index(max(parts))


def cures(profile: Profile) -> list[str]:
    """Sentences, the most specific first."""
    plan, work = profile.plan, profile.stages[bottleneck(profile)].work
    found = list(_CURES[work](plan))
    if plan.engine is Engine.BATCH:
        return [*_on_batch_engine(plan, work), *found]
    if not is_cpu_bound(profile):
        if work is not Work.READ and plan.parallelism < profile.cores:
            found.insert(
                0,
                f"The config lets only {plan.parallelism} record(s) be worked on at once. Remove "
                "num_parallel_batches, num_parallel_map_calls and num_parallel_calls (for "
                "segmentation readers, raise num_readers).",
            )
    elif work is not Work.KERNEL:
        found.append("All cores are busy: add more, or other machines' with `bakeline serve`.")
    return found


def _on_batch_engine(plan: Plan, work: Work) -> Iterator[str]:
    is_on_cpu = isinstance(plan.kernel_device.executor(), streams.Cpu)
    if work is Work.DECODE and is_on_cpu and not isinstance(_layout(plan), _ARRAYS):
        yield "With a GPU and the cuda12 or cuda13 extra, JPEGs are decoded and changed there."
    if work is Work.DECODE and not plan.cache_bytes:
        yield "If the decoded data fits in memory, set cache_gib."
    if not (is_on_cpu or plan.output_on_gpu):
        yield "Batches are copied back from the GPU. Set output_device: GPU to leave them there."


def _read(plan: Plan) -> Iterator[str]:
    if compressed := sum(bool(file.compression) for file in plan.records.files):
        yield (
            f"{compressed} file(s) are compressed, and one thread inflates each. Rewrite them "
            "uncompressed with `bakeline convert --format=records`."
        )
    if plan.order.keep_one_in > 1 and not plan.order.is_global:
        yield (
            f"sample_1_of_n_examples reads {plan.order.keep_one_in} records for each that it "
            "keeps. Write the sample to files of its own."
        )
    if plan.order.is_global or plan.skip_bad_records:
        yield (
            "Each record is fetched by its offset. Streaming is faster: use shuffle_mode: BUFFER "
            "and on_bad_record: FAIL, without identity_batches."
        )
    elif len(plan.records.files) == 1:
        yield (
            "The records are in one file, which one thread reads. Split it with "
            "`bakeline convert --format=records --num_shards=16`."
        )
    elif plan.order.readers == 1 and not plan.records.sets[0].quota:
        yield "One file is read at a time. Raise num_readers."
    yield "If the files are on a network or a spinning disk, copy them to a local SSD."


def _decode(plan: Plan) -> Iterator[str]:
    if isinstance(plan.source, VolumeSource):
        yield "Store the volumes in chunks smaller than a crop, with a quick codec such as zstd."
        return
    if _has_numerical_masks(plan):
        yield _PNG_MASKS
    is_small = max(source.record_bytes for source in plan.records.sets) < _SMALL_RECORD_BYTES
    if (
        plan.engine is Engine.GRAPH
        and not is_small
        and isinstance(plan.form, ModelInputs)
        and not plan.approximate_pixels
    ):
        yield "Set approximate_pixels: true, which lets the codec scale large JPEGs down."
    if isinstance(plan.records.layout, _ARRAYS):
        yield "Store smaller tiles, near the size that the model takes, or a narrower dtype."
    elif is_small:
        yield from _small_records(plan)
    else:
        codec = ", and as JPEG rather than PNG" if _has_png_images(plan) else ""
        yield f"Store the images near the size that the model takes{codec}."
        if getattr(_layout(plan), "masks", None):
            yield "Each mask is decoded too. If the model uses none, turn off load_instance_masks."


def _parse(plan: Plan) -> Iterator[str]:
    if _has_numerical_masks(plan):
        yield _PNG_MASKS
    yield "Turn off the load_ options for annotations that the model does not use."


def _small_records(plan: Plan) -> Iterator[str]:
    if not plan.batching or plan.batching.size < 8:
        yield "The records are small, so overhead counts. Batches of 8 or more share some of it."
    else:
        yield "The records are small, so overhead counts. Try dataset.cache(), if they fit."


def _step(plan: Plan) -> Iterator[str]:
    yield (
        "Put it after the steps that crop or shrink the image, so that it has fewer pixels to work "
        "on, or do without it."
    )


def _kernel(plan: Plan) -> Iterator[str]:
    if isinstance(plan.kernel_device.executor(), streams.Cpu):
        yield (
            "It runs on the CPU. Use a GPU: install the cuda12 or cuda13 extra, and set "
            "kernel_device: GPU."
        )
    elif plan.engine is Engine.GRAPH:
        yield (
            "Its results are copied back from the GPU. On BATCH, dataset_builder.build_on_device "
            "leaves them there."
        )
    yield "Crop before it, so that it has less to work on."


def _resize(plan: Plan) -> Iterator[str]:
    yield "Lower the image_resizer's size, or store the images at that size."
    yield "Of the resize methods, AREA and BICUBIC are the slow ones."


def _batch(plan: Plan) -> Iterator[str]:
    if isinstance(plan.form, ModelInputs):
        if plan.form.mask_dtype is not None and getattr(_layout(plan), "masks", None):
            yield "Masks are padded to max_number_of_boxes, as floats. Set compact_masks: true."
        yield "Lower max_number_of_boxes to what the data needs. `bakeline check` counts them."
    elif plan.batching:
        yield "Examples are copied into batches. Crop or resize them first, all to one size."
    else:
        yield "Examples reach Python one by one. Give a batch size."


def _layout(plan: Plan) -> object:
    return plan.source.layout if isinstance(plan.source, RecordSource) else plan.source


def _has_numerical_masks(plan: Plan) -> bool:
    layout = _layout(plan)
    return isinstance(layout, DetectionLayout) and layout.masks is Masks.NUMERICAL


def _has_png_images(plan: Plan) -> bool:
    """Goes by the first records. Masks and label maps do not count: JPEG would ruin them."""
    for source in (source for source in plan.records.sets if not source.generated):
        sample = sampling.sample(source.files, skip_bad_records=plan.skip_bad_records)
        for features in sample.features:
            image, path = (
                b"".join(features.feature[key].bytes_list.value) for key in (IMAGE_KEY, NAME_KEY)
            )
            if image.startswith(b"\x89PNG") if image else path.lower().endswith(b".png"):
                return True
    return False


_CURES = {
    Work.READ: _read,
    Work.PARSE: _parse,
    Work.DECODE: _decode,
    Work.STEP: _step,
    Work.KERNEL: _kernel,
    Work.RESIZE: _resize,
    Work.BATCH: _batch,
}
