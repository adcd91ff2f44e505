"""Stores the records' offsets beside their files, so that a bucket is read with no scan.

  bakeline index --input_path='s3://bucket/train-*'

Local files may be indexed before they are uploaded, together with the hidden file that this writes.

Run it again when the records change. A reader scans any file that the index lacks or does not fit.
"""

from collections.abc import Sequence

from absl import flags

from bakeline.data.storage import catalogs, record_files
from bakeline.errors import ConfigError
from bakeline.scripts import console, formats


def main(argv: Sequence[str]) -> None:
    values = flags.FlagValues()
    formats.define_paths(
        values, input_path="Required. A file, a glob in quotes or name@shards. May be repeated."
    )
    console.require(console.parse_command(values, argv, about=__doc__), "input_path")
    found = record_files.find_record_files(values.input_path, skip_bad_records=True)
    if compressed := [file.path for file in found if file.compression]:
        raise ConfigError(
            f"{compressed[0]} is compressed, so it has no offsets. Rewrite the files with "
            "`bakeline convert --format=records`."
        )
    for path, count in catalogs.publish(found).items():
        print(f"Indexed {count:,} record{'s' * (count != 1)} in {path}.")
