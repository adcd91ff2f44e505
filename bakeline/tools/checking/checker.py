"""Makes the reports of `bakeline check`, which scripts/check.py describes."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence

from bakeline.builders import label_map_util
from bakeline.builders.planning import plan_checks
from bakeline.data.core.choice import leaves
from bakeline.data.core.plan import Plan
from bakeline.data.core.records import RecordFile
from bakeline.data.core.warning_log import Finding, WarningKind
from bakeline.data.steps.image.boxes import DropLabelProbabilistically, RemapLabels
from bakeline.data.storage import framing, record_files
from bakeline.data.tf.graph import guard
from bakeline.data.volumes.source import VolumeSource
from bakeline.errors import DataError
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.tools import config_file
from bakeline.tools.checking import contents, proposal, survey, volume_survey
from bakeline.tools.checking.findings import Findings, Json, Place
from bakeline.tools.checking.inspection import Expectations

_UNREADABLE = WarningKind(
    "file(s) left out, whose first record cannot be read", "Training fails there."
)


def check_config(path: str, settings: Sequence[str] = (), batch_size: int | None = None) -> Json:
    """Checks each reader of a config file, with its label map and all of its records."""
    findings = Findings()
    inputs = []
    with _as_findings(findings):
        inputs = config_file.load(path, settings)
    if batch_size:
        inputs = [dataclasses.replace(item, batch_size=batch_size) for item in inputs]
    readers = [_check_reader(item) for item in inputs]
    return _report(findings, readers) | {"config": path, "readers": readers}


def describe_records(patterns: Sequence[str]) -> Json:
    """Lists what the records hold, and proposes a config for them."""
    findings = Findings()
    description: Json = {"input_path": list(patterns)}
    with _as_findings(findings):
        found = _readable(patterns, findings) or record_files.find_record_files(patterns)
        stored = contents.describe(found, findings)
        keys = [key.to_json(name) for name, key in sorted(stored.keys.items())]
        description |= {"files": len(found), "records": stored.records, "keys": keys}
        if keys:
            is_compressed = any(file.compression for file in found)
            description |= proposal.propose(patterns, stored, is_compressed=is_compressed)._asdict()
    return _report(findings) | description


def _report(findings: Findings, readers: Sequence[Json] = ()) -> Json:
    own = findings.to_json()
    every = [*own, *(finding for reader in readers for finding in reader["findings"])]
    errors = sum(finding["severity"] == "error" for finding in every)
    return {"ok": not errors, "errors": errors, "warnings": len(every) - errors, "findings": own}


def _check_reader(item: config_file.Input) -> Json:
    findings = Findings()
    names: dict[int, str] = {}
    with _as_findings(findings):
        names = _class_names(item, findings)
    summary: Json = {}
    with _as_findings(findings):
        plan, steps_fit = _plan(item, findings), False
        with _as_findings(findings):  # The records are looked at even if a step cannot take them.
            for problem in plan_checks.problems(plan):
                findings.note(problem, is_error=True)
            steps_fit = True
        if isinstance(plan.source, VolumeSource):
            summary = volume_survey.survey(plan, plan.source.volumes, findings)
        else:
            expected = _expectations(item, plan, names)
            summary = survey.survey(plan, expected, findings, title=item.name, steps_fit=steps_fit)
    if not summary:  # the builder stops at its first error, but other paths may be wrong too
        for pattern in (pattern for paths in _path_lists(item) for pattern in paths):
            with _as_findings(findings):
                if not pattern.endswith(".dist"):  # generated noise
                    record_files.expand(pattern)
    return {"name": item.name, **summary, "findings": findings.to_json()}


def _plan(item: config_file.Input, findings: Findings) -> Plan:
    """The reader's plan. If unreadable files prevent it, they are reported and left out."""
    try:
        return item.unchecked_plan(item.batch_size)
    except DataError:
        if getattr(item.reader, "sample_from_datasets_weights", None):  # one for each path
            raise
        for paths in _path_lists(item):
            readable = _readable(paths, findings)
            if not readable:
                raise
            paths[:] = [file.path for file in readable]
    return item.unchecked_plan(item.batch_size)


def _path_lists(item: config_file.Input) -> list[list[str]]:
    blocks = item.reader.tf_record_input_reader
    is_main = isinstance(item.reader, InputReader)
    return [block.input_path for block in ([blocks] if is_main else blocks)]


def _readable(patterns: Sequence[str], findings: Findings) -> list[RecordFile]:
    """The files whose first record is whole. The others are reported, if any is left to read."""
    readable, refused = [], []
    for path in record_files.expand_all(patterns):
        try:
            if file := framing.identify(path):
                next(framing.payloads(file))
                readable.append(file)
        except DataError as error:
            refused.append((Finding(_UNREADABLE, 1, hint=str(error)), Place(path, 0)))
    for finding, place in refused if readable else ():
        findings.add(finding, place)
    return readable


def _class_names(item: config_file.Input, findings: Findings) -> dict[int, str]:
    """Reads the label map, and compares it with the model."""
    if not (path := getattr(item.reader, "label_map_path", "")):
        return {}
    label_map = label_map_util.load_labelmap(path)
    largest = label_map_util.get_max_label_map_index(label_map)
    if item.detection and largest != (classes := item.detection.transform.num_classes):
        outcome = "Higher ids cannot be learnt" if largest > classes else "The rest have no name"
        findings.note(
            f"The model's num_classes is {classes}, but the ids of {path} go up to {largest}. "
            f"{outcome}. Make them agree.",
            is_error=False,
        )
    return {entry.id: entry.display_name or entry.name for entry in label_map.item}


def _expectations(item: config_file.Input, plan: Plan, names: dict[int, str]) -> Expectations:
    reader = item.reader
    if item.detection:
        relabels = any(
            isinstance(step, RemapLabels | DropLabelProbabilistically)
            for step in leaves(plan.steps)
        )
        num_classes = None if relabels else item.detection.transform.num_classes
        sizes = item.detection.shapes.sizes
        return Expectations(names, num_classes, sizes.boxes, "boxes" in sizes.defaults)
    if not isinstance(reader, InputReader):
        return Expectations()
    bakes = [step.bake_skeleton for step in reader.step if step.HasField("bake_skeleton")]
    return Expectations(
        names,
        max_boxes=reader.max_number_of_boxes,
        max_boxes_is_default=not reader.HasField("max_number_of_boxes"),
        is_lone_reader=True,
        needs_skeletons=any(not bake.missing_as_background for bake in bakes),
    )


@contextlib.contextmanager
def _as_findings(findings: Findings) -> Iterator[None]:
    """Turns the library's warnings into findings, and likewise an error that a user can mend."""

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            findings.note(record.getMessage(), is_error=False)
        return False

    logger = logging.getLogger("bakeline")
    logger.addFilter(divert)
    try:
        yield
    except (*guard.FAILURES, OSError) as error:
        findings.note(guard.describe(error), is_error=True)
    finally:
        logger.removeFilter(divert)
