"""Writes TFRecords and a starter config from your own files.

  bakeline convert --format=volume --images=a.h5:raw --labels=a.h5:label --output=a.tfrecord

Flags may also be kept in a file, one on each line: --flagfile=FILE.

An annotation file may hold 4 GiB as COCO or CSV, 1 GiB as labelme or CVAT, and 64 MiB otherwise. An
image may have 1 GiB, 2^28 pixels and 1,000,000 a side, and an object 10,000 keypoints. Annotations
are held in memory, and images are streamed.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from absl import flags
from tqdm import tqdm

from bakeline.data.core.records import RecordFile
from bakeline.scripts import console, earlier_outputs, formats
from bakeline.scripts.formats import (
    Conversion,
    box_list,
    coco,
    cvat,
    folders,
    labelme,
    matting,
    records,
    segmentation,
    tensor,
    voc,
    volume,
    yolo,
)
from bakeline.tools import quiet_tensorflow

FORMATS = {
    "volume": volume,
    "coco": coco,
    "voc": voc,
    "csv": box_list,
    "yolo": yolo,
    "labelme": labelme,
    "cvat": cvat,
    "folders": folders,
    "segmentation": segmentation,
    "matting": matting,
    "tensor": tensor,
    "records": records,
}


class Output(NamedTuple):
    path: Path
    records: int
    num_shards: int | None

    @property
    def suffix(self) -> str:
        return f"@{self.num_shards}" if self.num_shards else ""

    @property
    def config(self) -> Path:
        return formats.beside(self.path, ".config")


def main(argv: Sequence[str]) -> None:
    if console.wants_help(argv):
        print(_help())
        return
    values = parse(argv)
    if "://" in values.flags_into_string():  # Only TensorFlow reads URLs.
        quiet_tensorflow.start()
    conversion = FORMATS[values.format].prepare(values)
    for part in write(conversion, values):
        count = f"{part.records:,} record{'s' * (part.records != 1)}"
        print(f"Wrote {count} to {part.path}{part.suffix}, and a starter config to {part.config}.")


def parse(argv: Sequence[str]) -> flags.FlagValues:
    """Reads --format first, since it decides which other flags there are."""
    first_pass = _common_flags()
    console.parse_flags(first_pass, argv, known_only=True)
    console.require(first_pass, "format")
    values = _common_flags()
    FORMATS[first_pass.format].define_flags(values)
    console.parse_flags(values, argv)
    console.require(values, "output")
    if (
        values.output.endswith(("/", os.sep))
        or not Path(values.output).name
        or "://" in values.output
    ):
        raise console.UsageError(f"--output={values.output} must name a local file.")
    return values


def write(conversion: Conversion, values: flags.FlagValues) -> list[Output]:
    """Writes each set's records and config. All files appear together, or none does."""
    from bakeline.data.storage import catalogs, writing

    outputs = _outputs(conversion, values)
    shards = {each: writing.shard_paths(each.path, each.num_shards) for each in outputs}
    # Files appear in this order, so that a config's records are there before it is.
    paths = [path for each in outputs for path in shards[each]]
    paths += [*conversion.companions, *(each.config for each in outputs)]
    output = Path(values.output).expanduser()
    outdated = earlier_outputs.outdated(output, paths, _inputs(values), conversion.inputs)
    writing.check_destinations([*paths, *outdated], values.overwrite)  # before any long work
    signature = earlier_outputs.signature(output, conversion.companions)
    fields = conversion.config() if callable(conversion.config) else conversion.config
    engine = "engine: BATCH\n" if values.compression == "NONE" else ""  # it reads by offsets
    texts = dict(conversion.companions)
    for each in outputs:
        # Absolute, so that the config works from any directory.
        input_path = formats.quoted(f"{each.path.absolute()}{each.suffix}")
        block = f"input_path: {input_path}{conversion.block(each.records)}"
        texts[each.config] = f"{signature}tf_record_input_reader {{ {block} }}\n{engine}{fields}"
    with (
        tqdm(
            conversion.records, "Converting", conversion.count, unit=" records", disable=None
        ) as progress,
        _drafts(paths, outdated, values.overwrite) as drafts,
    ):
        for path, text in texts.items():
            drafts[path].write_text(text, encoding="utf-8")
        records = iter(progress)
        for each in outputs:
            writing.write_records(
                records if each is outputs[-1] else itertools.islice(records, each.records),
                [drafts[path] for path in shards[each]],
                count=each.records,
                compression="" if values.compression == "NONE" else values.compression,
                overwrite=True,
            )
    if values.compression == "NONE":  # for whoever uploads the folder to a bucket
        with contextlib.suppress(OSError):
            catalogs.publish([RecordFile(str(path)) for each in outputs for path in shards[each]])
    return outputs


def _inputs(values: flags.FlagValues) -> list[Path]:
    """The files that flags name outright, other than records."""
    names = ("annotations", "images", "labels", "alphas", "label_map", "classes", "image_set")
    given = [getattr(values, name, None) or [] for name in names]
    texts = (text for each in given for text in ([each] if isinstance(each, str) else each))
    return [Path(os.path.expanduser(text)) for text in texts]


def _outputs(conversion: Conversion, values: flags.FlagValues) -> list[Output]:
    path, most = Path(values.output).expanduser(), values.num_shards
    return [
        Output(formats.of_split(path, name), count, most and min(most, count))
        for name, count in conversion.splits.items()
    ] or [Output(path, conversion.count, most)]


@contextlib.contextmanager
def _drafts(
    paths: Sequence[Path], outdated: Sequence[Path], overwrite: bool
) -> Iterator[dict[Path, Path]]:
    """The draft of each path. An error in writing one names the path."""
    from bakeline.data.storage import writing

    with writing.atomic_files(paths, overwrite=overwrite, outdated=outdated) as drafts:
        try:
            yield dict(zip(paths, drafts, strict=True))
        except OSError as error:
            if error.filename in (names := [str(draft) for draft in drafts]):
                error.filename = str(paths[names.index(error.filename)])
            raise


def _common_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_enum(
        "format", None, list(FORMATS), "Required. The kind of input.", flag_values=values
    )
    flags.DEFINE_string(
        "output",
        None,
        "Required. The TFRecord file. For a.tfrecord, the starter config is a.config.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "num_shards",
        None,
        "Write this many files, named like OUTPUT-00000-of-00010.",
        lower_bound=1,
        upper_bound=99_999,
        flag_values=values,
    )
    flags.DEFINE_enum(
        "compression",
        "NONE",
        ["NONE", "GZIP", "ZLIB"],
        "Compressed records are smaller, but slower to read.",
        case_sensitive=False,
        flag_values=values,
    )
    flags.DEFINE_bool(
        "overwrite", False, "Replace what was written for this --output before.", flag_values=values
    )
    return values


def _help() -> str:
    sections = [__doc__, console.describe_flags(_common_flags())]
    for name, module in FORMATS.items():
        values = flags.FlagValues()
        module.define_flags(values)
        sections += [f"\n--format={name}: {module.__doc__}\n", console.describe_flags(values)]
    return "\n".join(sections)
