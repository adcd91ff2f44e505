"""Checks a config, its label map and all of its records, before training does.

  bakeline check pipeline.config
  bakeline check --input_path="unknown-*.tfrecord"

The config is a reader or a pipeline file. With --input_path in its place, the records are described
and a config is proposed. The status is 1 if training would fail or lose data, and 0 for warnings.

Random steps get one draw for each record, so a failure that needs a rare draw can be missed.

--json prints ok, errors, warnings, the findings about the whole file, and readers, each with its
name, findings, counts and sizes. A finding has severity, kind, message, count, records, places
(file and record), values, details and cure.
"""

import json
from collections.abc import Sequence

from absl import flags

from bakeline.errors import DataError
from bakeline.scripts import console
from bakeline.tools import quiet_tensorflow


def main(argv: Sequence[str]) -> None:
    values = console.parse_command(_flags(), argv, about=__doc__)
    if bool(values.config) == bool(values.input_path):
        raise console.UsageError("Give either --config or --input_path, and put globs in quotes.")
    if values.input_path and (values.set or values.batch_size):
        raise console.UsageError("--set and --batch_size need --config.")
    quiet_tensorflow.start()
    from bakeline.tools.checking import checker, text

    if values.config:
        report = checker.check_config(values.config, values.set or (), values.batch_size)
    else:
        report = checker.describe_records(values.input_path)
    print(json.dumps(report, indent=2) if values.json else text.render(report), flush=True)
    if not report["ok"]:
        raise DataError("training would fail or lose data.")


def _flags() -> flags.FlagValues:
    values = console.config_flags("Of the trial batch. By default the config's.", with_reader=False)
    flags.DEFINE_multi_string(
        "input_path", None, "Records to describe: a path or a glob. May repeat.", flag_values=values
    )
    flags.DEFINE_bool("json", False, "Print the report as one JSON object.", flag_values=values)
    return values
