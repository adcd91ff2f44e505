"""Runs a chunk's examples one by one: reports their findings, and skips or refuses the bad ones."""

import dataclasses
from collections.abc import Callable
from typing import Any

from bakeline.data.core.plan import Plan
from bakeline.data.core.warning_log import Finding, WarningLog
from bakeline.data.engine.chunk import Chunk, Progress
from bakeline.data.engine.image_run import Outcome
from bakeline.data.tf.graph import guard
from bakeline.errors import DataError
from bakeline.kernels.runtime.arrays import Array

Results = list[dict[str, Array]]  # of one example: none if it is dropped, several if it is split


class DamageError(DataError):
    """Its message names the record already."""


class BadRecords:
    def __init__(self, plan: Plan, log: WarningLog) -> None:
        self._plan, self._log = plan, log

    def settle(self, chunk: Chunk, outcome: Outcome, redo: Callable[[int], Results]) -> Chunk:
        """Reports the findings of a batch form, and runs its unusual examples in graph form."""
        unusual, findings = outcome.remarks.unusual, outcome.remarks.findings
        work_bytes = max(outcome.decoded_bytes, chunk.work_bytes)
        made = dataclasses.replace(chunk, columns=outcome.columns, work_bytes=work_bytes)
        if not (unusual.any() or any(self._log.refuses(finding.kind) for _, finding in findings)):
            for i, finding in sorted(findings, key=lambda item: item[0]):
                self._log.add(finding, chunk.origin(i))
            return made

        def each(i: int) -> Results:
            if unusual[i]:
                (example,) = redo(i)
                return [{key: example[key].view(c.dtype) for key, c in made.columns.items()}]
            self._log.report_all((each for owner, each in findings if owner == i), chunk.origin(i))
            return [made.example(i)]

        return self.for_each(made, each, may_skip=True)

    def for_each(self, chunk: Chunk, run: Callable[[int], Results], *, may_skip: bool) -> Chunk:
        """A bad record is skipped, or ends the chunk with an error that names it."""
        sources, examples, progress = [], [], []
        error, dropped_by = chunk.error, chunk.dropped_by
        for i, after in enumerate(chunk.progress):
            try:
                results = run(i)
            except DataError as failure:
                if refusal := self._skip_or_refuse(failure, chunk, i, may_skip):
                    error = refusal
                    break
                dropped_by = guard.ALL_BAD
                continue
            sources += [i] * len(results)
            examples += results
            progress += [Progress(after.taken - 1, n) for n in range(1, len(results))]
            progress += [after] * bool(results)
        result = chunk.with_examples(sources, examples)
        result.progress, result.error, result.dropped_by = progress, error, dropped_by
        return result

    def _skip_or_refuse(self, error: DataError, chunk: Chunk, i: int, may_skip: bool) -> Any:
        origin = chunk.origin(i)
        name = origin.name(self._plan.files)
        cause = str(error).removeprefix(f"{name}: ")
        if not (may_skip and self._plan.skip_bad_records):
            return DataError(cause if isinstance(error, DamageError) else f"{name}: {cause}")
        cause = cause.removeprefix(name).lstrip()
        return self._report(Finding(guard.SKIPPED, 1, hint=f" The cause: {cause}"), origin)

    def _report(self, finding: Finding, origin: Any) -> DataError | None:
        try:
            self._log.report(finding, origin)
        except DataError as error:
            return error
        return None
