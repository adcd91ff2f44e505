"""Times a config's pipeline, stage by stage, and names the bottleneck with its cures.

  bakeline bench pipeline.config

The config is a reader or a pipeline file. The report has examples a second, the time to the first
batch, peak memory, and what each stage adds: reading, decoding, each step, batching. It times the
other engine too, and names the steps that have no batch form. The data is repeated as needed, and
no model runs.

The pipeline is timed whole, and then cut short after each stage. A stage costs what its cut adds,
and shows as 0 if that is less than the noise. With all cores busy, the bottleneck is the stage that
adds most CPU time, and otherwise most wall time. A data_service block is ignored.
"""

import json
import math
from collections.abc import Sequence

from absl import flags

from bakeline.scripts import console
from bakeline.tools import quiet_tensorflow


def main(argv: Sequence[str]) -> None:
    values = console.parse_command(_flags(), argv, about=__doc__)
    console.require(values, "config")
    if not 0 < values.seconds < math.inf:
        raise console.UsageError(f"--seconds={values.seconds:g} must be a positive number.")
    quiet_tensorflow.start()
    from bakeline.builders.planning import engine_options
    from bakeline.data.core.plan import Engine, Plan
    from bakeline.tools import config_file
    from bakeline.tools.timing import profile, report

    chosen = config_file.load_one(values.config, values.reader, values.set or ())

    def make_plan(engine: Engine | None) -> Plan:
        if engine:
            engine_options.choose(chosen.reader, engine)
        return chosen.plan(values.batch_size or chosen.batch_size)

    measured = profile.measure(
        make_plan,
        seconds=values.seconds,
    )
    result = report.of(measured)
    print(json.dumps(result, indent=2) if values.json else report.render(result))


def _flags() -> flags.FlagValues:
    values = console.config_flags("By default a pipeline file's own. A reader alone is unbatched.")
    flags.DEFINE_float(
        "seconds", 2, "How long to time each stage, at least. More is steadier.", flag_values=values
    )
    flags.DEFINE_bool("json", False, "Print the report as one JSON object.", flag_values=values)
    return values
