"""Reshards or recompresses existing TFRecords of any layout, keeping their bytes and order."""

from absl import flags

from bakeline.scripts import console, formats
from bakeline.scripts.formats import Conversion


def define_flags(values: flags.FlagValues) -> None:
    formats.define_paths(
        values,
        input_path="Required. A file, a glob in quotes or name@shards, compressed or not. "
        "May be repeated.",
    )


def prepare(values: flags.FlagValues) -> Conversion:
    console.require(values, "input_path")
    from tqdm import tqdm

    from bakeline.data.storage import framing, record_files

    found = record_files.find_record_files(values.input_path)
    counting = tqdm(found, "Counting", unit=" files", delay=1, disable=None)
    count = sum(1 for file in counting for _ in framing.payloads(file))
    records = (record for file in found for record in framing.payloads(file, verify=True))
    return Conversion(records, count, config="", inputs=[file.path for file in found])
