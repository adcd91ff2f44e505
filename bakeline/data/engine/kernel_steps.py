"""Runs kernel steps on a whole chunk."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bakeline.data.core import kernel_step
from bakeline.data.core.column import Column, Shape
from bakeline.data.core.kernel_step import DeclaredResults, KernelStep, Workspace
from bakeline.data.core.specs import Specs
from bakeline.data.core.warning_log import Findings, WarningLog
from bakeline.data.engine.chunk import Chunk, concatenate
from bakeline.data.order import draws
from bakeline.errors import DataError
from bakeline.kernels.runtime import packed
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.streams import StreamContext, stack_rows


class _DrawingWorkspace(Workspace):
    draw_id = 0  # of the running step

    def draws(self, member: int = 0) -> draws.Draws:
        return draws.Draws(self._origins, self.draw_id + member)


class BatchWorkspace(_DrawingWorkspace):
    """A Workspace whose arrays are stacks. Those of unequal examples are padded with zeros."""

    def __init__(self, chunk: Chunk, stream: StreamContext, findings: Findings) -> None:
        super().__init__({}, stream, findings, chunk.origins)
        self.columns, self.batch_shape = dict(chunk.columns), (len(chunk),)
        self._stacked: set[str] = set()  # the keys that the running step has read as stacks

    def on_device(self, key: str) -> Array:
        column = self.columns[key]
        self._stacked.add(key)
        if key not in self._moved:
            if column.is_packed:
                rows = column.packed(self.stream)
                self._moved[key] = packed.stacked(rows, len(rows), self.stream)[0]
            elif column.stack is None:
                self._moved[key] = self.stream.gather(column.rows)
            else:
                self._moved[key] = self.upload(column.stack)
        return self._moved[key]

    def on_host(self, key: str, fill: Any = 0) -> np.ndarray:
        column = self.columns[key]
        self._stacked.add(key)
        if column.stack is not None and not (fill and column.is_ragged):
            return self._to_host([column.stack])[0]
        stack = stack_rows(self._to_host(list(column.rows)), fill)
        if not fill:
            self.columns[key] = Column(column.rows, stack, column.shapes)
        return stack

    def rows_on_host(self, key: str) -> list[np.ndarray]:
        return self._to_host(list(self.columns[key].rows))

    def shapes(self, key: str) -> Sequence[Shape]:
        return self.columns[key].shapes

    def parts_on_device(self, key: str, regions: Sequence[tuple[slice, ...]]) -> list[Array]:
        return list(map(self.stream.window, self.columns[key].rows, regions))

    def __getitem__(self, key: str) -> Any:
        return self.columns[key]

    def __contains__(self, key: str) -> bool:
        return key in self.columns

    def update(self, arrays: Mapping[str, Array]) -> None:
        """A result that replaces a padded stack of its shape is padded in the same way."""
        for key, stack in arrays.items():
            is_like = key in self._stacked and self.columns[key].shape == stack.shape
            self.columns[key] = Column(None, stack, self.columns[key].shapes if is_like else None)
            self._moved.pop(key, None)
        self._stacked.clear()

    def _to_host(self, arrays: list[Array]) -> list[np.ndarray]:
        if all(isinstance(array, np.ndarray) for array in arrays):
            return arrays
        return self.stream.download(arrays)


class KernelSteps:
    """Neighbouring kernel steps, each with the draw id of its first member."""

    def __init__(
        self,
        steps: Sequence[tuple[int, Any]],
        specs: Specs,
        log: WarningLog,
        jpeg_decoder: Any = None,
    ) -> None:
        self._jpeg_decoder = jpeg_decoder
        _, declared = kernel_step.signature([step for _, step in steps], specs)
        self._steps, self._log, self.specs = [], log, dict(specs)
        self.parts = [step for _, step in steps]
        self.written = [each.specs for each in declared]
        for (draw_id, step), outputs in zip(steps, declared, strict=True):
            self._steps.append((draw_id, step, outputs, step.same_shape_keys(self.specs)))
            self.specs.update(outputs.specs)

    def run(self, chunk: Chunk, stream: StreamContext) -> BatchWorkspace:
        """An error names its record only if the chunk has no other."""
        work = BatchWorkspace(chunk, stream, [])
        for draw_id, step, outputs, keys in self._steps:
            stream.defer(step.deferrable)
            sorts: list[Any] = [work.columns[key].shapes for key in keys]
            settings = (key for key in step.same_value_keys() if key in work)
            sorts += [list(map(bytes, work.rows_on_host(key))) for key in settings]
            if step.takes_batches and all(len(set(each)) == 1 for each in sorts):
                self._run_together(draw_id, step, outputs, work, chunk)
                continue
            current = Chunk(chunk.origins, chunk.progress, work.columns)
            if step.takes_batches:
                columns = self._run_in_groups(draw_id, step, outputs, sorts, current, work)
            else:
                columns = self._run_singly(draw_id, step, outputs, current, work)
            work = BatchWorkspace(
                Chunk(chunk.origins, chunk.progress, work.columns | columns), stream, work.findings
            )
        return work

    def _run_together(
        self,
        draw_id: int,
        step: KernelStep,
        outputs: DeclaredResults,
        work: BatchWorkspace,
        chunk: Chunk,
    ) -> None:
        work.draw_id, work.jpeg_decoder = draw_id, self._jpeg_decoder
        name = self._log.name_of(chunk.origin(0)) if len(chunk) == 1 else ""
        kernel_step.run_step(step, outputs, work, name)

    def _run_in_groups(
        self,
        draw_id: int,
        step: KernelStep,
        outputs: DeclaredResults,
        sorts: Sequence[Sequence[Any]],
        chunk: Chunk,
        whole: Workspace,
    ) -> dict[str, Column]:
        groups = collections.defaultdict(list)
        for i, sort in enumerate(zip(*sorts, strict=True)):
            groups[sort].append(i)
        done = []
        for members in groups.values():
            part = chunk.take(members)
            work = BatchWorkspace(part, whole.stream, whole.findings)
            self._run_together(draw_id, step, outputs, work, part)
            part.columns = {key: work.columns[key] for key in outputs.specs}
            done.append(part)
        places = np.argsort(np.concatenate(list(groups.values())))
        return concatenate(done).take(places.tolist()).columns

    def _run_singly(
        self,
        draw_id: int,
        step: KernelStep,
        outputs: DeclaredResults,
        chunk: Chunk,
        whole: Workspace,
    ) -> dict[str, Column]:
        done = []
        for i, origin in enumerate(chunk.origins):
            work = _DrawingWorkspace(chunk.example(i), whole.stream, whole.findings, origin[None])
            work.draw_id = draw_id
            kernel_step.run_step(step, outputs, work, self._log.name_of(chunk.origin(i)))
            done.append(work)
        return {key: Column([_as_array(work[key]) for work in done]) for key in outputs.specs}

    def find_fault(self, chunk: Chunk, run: Any, error: DataError) -> tuple[int, DataError]:
        """The first example that fails alone under `run`, a device's, and its error."""
        for i in range(len(chunk)):
            try:
                run(lambda stream, i=i: self.run(chunk.take([i]), stream))
            except DataError as own:
                return i, own
        return 0, DataError(
            f"In the batch that starts with {self._log.name_of(chunk.origin(0))}, {error}"
        )


def _as_array(value: Any) -> Array:
    return np.asarray(value) if isinstance(value, np.generic) else value
