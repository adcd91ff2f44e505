"""Volume records of winding tubes, and the reader of examples/skoots.config over them."""

from pathlib import Path

import numpy as np
from google.protobuf import text_format

from bakeline.builders import config_util
from bakeline.data.layouts import volume
from bakeline.data.writing import write_records
from bakeline.protos.input_reader_pb2 import InputReader
from benchmarks import workloads

BATCH_SIZE = 8
CONFIG = Path(__file__).parent.parent / "examples/skoots.config"


def write_shards(folder: Path, shape: tuple[int, ...], shards: int) -> int:
    """Writes an 8-bit image with 16-bit labels, as dense as `crop`. Returns a record's size."""
    crop_shape, instances, *tubes = workloads.VOLUMES["crop"]
    count = max(round(instances * np.prod(shape) / np.prod(crop_shape)), 1)
    labels, skeletons = workloads.tubes(shape, count, *tubes)
    noise = np.random.default_rng(0).integers(0, 100, shape, np.uint8)
    record = volume.encode(
        image=(noise + np.uint8(100) * (labels > 0))[..., None],
        instance_labels=labels.astype(np.uint16),
        skeleton_points=np.concatenate(list(skeletons.values())),
        skeleton_ids=np.repeat(np.uint16(list(skeletons)), list(map(len, skeletons.values()))),
        voxel_size=workloads.ANISOTROPY,
    )
    paths = [folder / str(shard) for shard in range(shards)]
    write_records([record] * 4 * shards, paths, count=4 * shards)
    return len(record)


def reader(folder: str, text: str = "") -> InputReader:
    config = config_util.read_input_reader(CONFIG)
    config.tf_record_input_reader.input_path[:] = [f"{folder}/*"]
    return text_format.Merge(text, config)
