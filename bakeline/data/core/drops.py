"""The ways in which a pipeline leaves examples out, in the words that both engines use."""

from bakeline.data.core.plan import FileSet, Quota
from bakeline.data.core.step import FilterStep
from bakeline.data.core.warning_log import WarningKind

SKIPPED = WarningKind("bad record(s) skipped", "`bakeline check` lists them all.")
ALL_BAD = "were bad. Run `bakeline check`, or set on_bad_record: FAIL to see the cause."
MOST_SKIPPED_IN_A_ROW = 1000
MOST_FILTERED_IN_A_ROW = 10_000


REMAINDER = WarningKind(
    "example(s) dropped with the last, short batch", "Set drop_remainder: false to keep them."
)


def dropped_kind(step: FilterStep) -> WarningKind:
    cure = "Change its bounds if that is too many."
    return WarningKind(f"example(s) dropped by {step}", cure, intended=True)


def all_dropped(step: FilterStep) -> str:
    return f"were dropped by {step}. Widen its bounds."


def wrong_count_kinds(source: FileSet, *, is_cut: bool) -> tuple[WarningKind, WarningKind]:
    """For a source with fewer records than it declares, and for one with more."""
    declared = (source.quota or Quota()).count
    block = f"the block of {source.files[0].path}, whose num_examples is {declared},"
    outcome = "takes only its share" if is_cut else "takes them all"
    missing = WarningKind(f"record(s) missing: {block} ends early", "Correct num_examples.")
    spare = WarningKind(
        f"pass(es) over {block} found more records. An epoch {outcome}",
        "Raise num_examples, unless that is intended.",
        intended=True,
    )
    return missing, spare
