"""Gives each step the id that its draws go by. Stored states and checkpoints depend on it."""

import dataclasses
from collections.abc import Iterable

from bakeline.data.core.plan import Engine, Plan
from bakeline.data.core.step import Numbered, Step
from bakeline.data.steps.class_label import ClassLabel
from bakeline.data.steps.detection.model_steps import DecodePixels, PrepareLabels
from bakeline.data.steps.volume.targets import MarkValid
from bakeline.data.steps.volume.volume_pass import share_a_pass


def with_steps(plan: Plan, steps: Iterable[Step]) -> Plan:
    """On BATCH an id is the step's place. On GRAPH, the steps that it runs as one share theirs."""
    numbered, is_past_labels = list[Numbered](), False
    for step in steps:
        draw_id, previous = numbered[-1] if numbered else (-1, Step())
        shares = plan.engine is Engine.GRAPH and (is_past_labels or run_as_one(previous, step))
        shares |= isinstance(previous, MarkValid)  # which is newer than stored states
        shares |= isinstance(step, ClassLabel)  # so that a label's form changes no pixel
        numbered.append(Numbered(draw_id + (not shares), step))
        is_past_labels |= isinstance(step, PrepareLabels)
    return dataclasses.replace(plan, numbered=tuple(numbered))


def run_as_one(first: Step, second: Step) -> bool:
    return (
        (first.only_reframes and second.only_reframes)
        or share_a_pass(first, second)
        or (isinstance(first, DecodePixels) and isinstance(second, PrepareLabels))
    )
