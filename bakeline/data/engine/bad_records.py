"""Reports the findings of a chunk's examples, and skips or refuses the bad ones."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bakeline.data.core import drops
from bakeline.data.core.plan import Plan
from bakeline.data.core.record_issues import RecordIssues
from bakeline.data.core.warning_log import Finding, WarningLog
from bakeline.data.engine.chunk import Chunk
from bakeline.errors import DataError
from bakeline.kernels.runtime.arrays import Array

Results = list[dict[str, Array]]  # of one example: none if it is dropped, several if it is split


class BadRecords:
    def __init__(self, plan: Plan, log: WarningLog) -> None:
        self._plan, self._log = plan, log

    def without_bad(self, chunk: Chunk, issues: RecordIssues) -> Chunk:
        """Reports what a stage has found in the examples that it made."""
        errors, findings = issues.errors, issues.findings
        if not (errors or any(self._log.refuses(finding.kind) for _, finding in findings)):
            for i, finding in sorted(findings, key=lambda item: item[0]):
                self._log.add(finding, chunk.origin(i))
            return chunk

        def each(i: int) -> Results:
            if i in errors:
                raise DataError(errors[i])
            self._log.report_all((each for owner, each in findings if owner == i), chunk.origin(i))
            return [chunk.example(i)]

        return self.for_each(chunk, each, may_skip=True)

    def of_results(self, chunk: Chunk, results: Sequence[Any], *, may_skip: bool = True) -> Chunk:
        """Each result is an example, or a DataError."""

        def each(i: int) -> Results:
            if isinstance(results[i], DataError):
                raise results[i]
            return [results[i]]

        return self.for_each(chunk, each, may_skip=may_skip)

    def for_each(self, chunk: Chunk, run: Callable[[int], Results], *, may_skip: bool) -> Chunk:
        """A bad record is skipped, or ends the chunk with an error that names it."""
        sources, examples, progress = [], [], []
        error, dropped_by = chunk.error, chunk.dropped_by
        for i, (taken, parts) in enumerate(chunk.progress.tolist()):
            try:
                results = run(i)
            except DataError as failure:
                if refusal := self._skip_or_refuse(failure, chunk, i, may_skip):
                    error = refusal
                    break
                dropped_by = drops.ALL_BAD
                continue
            sources += [i] * len(results)
            examples += results
            progress += [(taken - 1, n) for n in range(1, len(results))]
            progress += [(taken, parts)] * bool(results)
        result = chunk.with_examples(sources, examples)
        result.progress = np.array(progress, np.int64).reshape(-1, 2)
        result.error, result.dropped_by = error, dropped_by
        return result

    def _skip_or_refuse(self, error: DataError, chunk: Chunk, i: int, may_skip: bool) -> Any:
        origin = chunk.origin(i)
        name = self._log.name_of(origin)
        cause = str(error).removeprefix(f"{name}: ").rstrip(".") + "."
        if not (may_skip and self._plan.skip_bad_records):
            return DataError(cause if cause.startswith(name) else f"{name}: {cause}")
        cause = cause.removeprefix(name).lstrip()
        return self._report(Finding(drops.SKIPPED, 1, hint=f" The cause: {cause}"), origin)

    def _report(self, finding: Finding, origin: Any) -> DataError | None:
        try:
            self._log.report(finding, origin)
        except DataError as error:
            return error
        return None
