"""One pass over all of a plan's records, and then one batch of them."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

from bakeline import parallel
from bakeline.data.core import drops
from bakeline.data.core.plan import Plan
from bakeline.data.core.step import FilterStep, SplitStep
from bakeline.data.core.warning_log import Finding, OnBadAnnotation, WarningKind
from bakeline.data.layouts import annotation_checks
from bakeline.data.tf.codecs.messages import with_jpeg_cause
from bakeline.data.tf.graph import guard
from bakeline.data.tf.graph.readers import reading, streaming
from bakeline.errors import ConfigError
from bakeline.tools.checking import dry_run, inspection, walking
from bakeline.tools.checking.findings import Advice, Findings, Json, Place, is_harmful
from bakeline.tools.checking.inspection import Expectations
from bakeline.tools.checking.statistics import RecordFacts, Statistics
from bakeline.tools.checking.walking import Record

_BAD = "Mend or remove them. Training fails there, or with on_bad_record: SKIP loses them."
_UNDECODABLE = WarningKind("record(s) that cannot be decoded", _BAD)
_STEP_FAILS = WarningKind("record(s) on which a step fails", _BAD)
_ABSENT = Advice(
    "class(es) of the label map that never occur", "Add examples of them, unless that is intended."
)

_MOST_THREADS = 16
_IN_FLIGHT_BYTES = 128 << 20
_TRIAL_RECORDS = 16
_TRIAL_BYTES = 64 << 20


class _Outcome(NamedTuple):
    record: Record
    facts: RecordFacts
    failure: tuple[WarningKind, str] | None


def survey(
    plan: Plan, expected: Expectations, findings: Findings, *, title: str, steps_fit: bool
) -> Json:
    """Adds to findings, and returns what the records hold. Steps are run only if they fit."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # of odd metadata
        return _Survey(plan, expected, findings).run(title, steps_fit)


class _Survey:
    def __init__(self, plan: Plan, expected: Expectations, findings: Findings) -> None:
        self._plan, self._expected, self._findings = plan, expected, findings
        self._dry_run = dry_run.DryRun(plan)
        self._statistics = Statistics()
        self._counts = [0] * len(plan.records.files)
        self._bytes = 0
        # The trial batch prefers clean records: a flawed one may only repeat a reported error.
        self._clean: list[Record] = []
        self._flawed: list[Record] = []

    def run(self, title: str, steps_fit: bool) -> Json:
        steps_fit = steps_fit and self._prepare()
        for outcome in self._outcomes(title):
            self._count(outcome)
        inspector = inspection.INSPECTORS[type(self._plan.records.layout)]
        self._check_counts()
        return {
            "layout": inspector.layout_name,
            "files": len(self._plan.records.files),
            "records": sum(self._counts),
            "bytes": self._bytes,
            "sizes": self._statistics.sizes(),
            "objects": self._objects(inspector.object_unit),
            "classes": self._classes(inspector.class_unit),
            "shuffle_buffer": self._shuffle_buffer(),
            "outputs": self._outputs(self._clean or self._flawed) if steps_fit else None,
        }

    def _prepare(self) -> bool:
        """Notes what building the dataset would raise. Returns whether the steps can run."""
        try:
            if self._plan.order.is_global:
                reading.refuse_compressed(self._plan)
        except ConfigError as error:
            self._findings.note(str(error), is_error=True)
        try:
            self._dry_run.trace_steps()
        except guard.FAILURES as error:
            self._findings.note(guard.describe(error), is_error=True)
            return False
        return True

    def _outcomes(self, title: str) -> Iterator[_Outcome]:
        """In the records' order, with a bounded number and size of them in work."""
        threads = min(parallel.cores(), _MOST_THREADS)
        least_weight = _IN_FLIGHT_BYTES // (2 * threads)  # two small records for each thread
        return parallel.ordered_map(
            self._examine,
            walking.walk(self._plan.records.sets, self._findings, title=title),
            threads,
            weight=lambda record: max(len(record.payload), least_weight),
            ahead=_IN_FLIGHT_BYTES,
        )

    def _examine(self, record: Record) -> _Outcome:
        facts, failure, kind = RecordFacts(), None, _UNDECODABLE
        try:
            example = self._dry_run.decode(record)
            facts = inspection.inspect(self._plan, self._expected, record.payload, example)
            kind = _STEP_FAILS
            self._dry_run.apply_steps(example, record)
        except guard.FAILURES as error:
            failure = kind, with_jpeg_cause(guard.describe(error), [record.payload])
        counted = {finding.kind for finding in facts.findings if finding.items}
        reported = self._dry_run.take_findings(record)
        facts.findings += [finding for finding in reported if finding.kind not in counted]
        return _Outcome(record, facts, failure)

    def _count(self, outcome: _Outcome) -> None:
        record, facts, failure = outcome
        place = Place(self._plan.records.files[record.file].path, record.number)
        self._counts[record.file] += 1
        self._bytes += len(record.payload)
        self._statistics.add(facts)
        for finding in facts.findings:
            is_mended = finding.kind in annotation_checks.HARMLESS or (
                finding.kind.outcome and self._plan.on_bad_annotation is OnBadAnnotation.DROP
            )
            self._findings.add(finding, place, is_error=self._plan.strict if is_mended else None)
        if failure:
            self._findings.add_failure(*failure, place)
            return
        trial = self._flawed if any(map(is_harmful, facts.findings)) else self._clean
        if len(trial) < _TRIAL_RECORDS and sum(len(kept.payload) for kept in trial) < _TRIAL_BYTES:
            trial.append(record)

    def _check_counts(self) -> None:
        plan = self._plan
        for index, source in enumerate(plan.records.sets):
            found = sum(self._counts[number] for number in plan.records.file_numbers(index))
            if source.quota and source.quota.count not in (0, found) and not source.generated:
                self._findings.note(
                    f"The block of {source.files[0].path} has {found:,} records, but its "
                    f"num_examples is {source.quota.count:,}. Correct it, unless that is intended.",
                    is_error=plan.strict and found < source.quota.count,
                )
        changes_count = (
            plan.records.sets[0].quota
            or plan.order.identities
            or any(isinstance(step, FilterStep | SplitStep) for step in plan.steps)
        )
        if (
            plan.batching
            and plan.batching.drop_remainder
            and plan.order.epochs
            and not changes_count
        ):
            examples = -(-sum(self._counts) * plan.order.epochs // plan.order.keep_one_in)
            self._findings.add(
                Finding(drops.REMAINDER, examples % plan.batching.size),
                is_error=plan.strict or examples < plan.batching.size,
            )

    def _objects(self, unit: str) -> Json | None:
        if not (spread := self._statistics.objects.to_json()):
            return None
        limit = self._expected.max_boxes if unit.startswith("boxes") else None
        if limit and (most := int(spread["max"])) > limit:
            advice = f"To keep every box in the input functions, set max_number_of_boxes: {most}."
            self._findings.note(advice, is_error=False)
        return {"unit": unit, **spread, "empty": self._statistics.without_objects, "limit": limit}

    def _classes(self, unit: str) -> Json | None:
        counts = self._statistics.classes
        names = self._expected.class_names if unit == "boxes" else {}
        absent = [f'"{name}"' for number, name in names.items() if number and not counts[number]]
        if self._statistics.objects.count:
            self._findings.add(Finding(_ABSENT, len(absent), absent))
        rows = [
            {"id": number, "name": names.get(number), "count": counts[number]}
            for number in sorted({*counts, *names})
        ]
        return {"unit": unit, "counts": rows} if rows else None

    def _shuffle_buffer(self) -> Json:
        order, records = self._plan.order, sum(self._counts)
        held = 0
        if order.shuffle and not order.is_global and records:
            held = sum(map(order.buffer_of, range(len(self._plan.records.sets))))
            held = min(held, records * order.epochs) if order.epochs else held
        size = held * self._bytes // max(records, 1)
        if size > streaming.LARGE_BUFFER_BYTES:
            self._findings.note(streaming.large_buffer_advice(held, size), is_error=False)
        return {"records": held, "bytes": size}

    def _outputs(self, trial: list[Record]) -> Json | None:
        if not trial:
            return None
        try:
            outputs = self._dry_run.first_batch(trial)
        except guard.FAILURES as error:
            self._findings.note(f"The first batch fails. {guard.describe(error)}", is_error=True)
            return None
        if outputs is None:
            self._findings.note(
                f"No batch could be tried: filter steps drop all of the first {len(trial)} "
                "records. Widen their bounds, unless that is intended.",
                is_error=False,
            )
        return outputs
