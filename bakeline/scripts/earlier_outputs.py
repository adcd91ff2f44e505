"""Tells what `convert` wrote for one --output before, so that a new run replaces exactly that.

Names cannot tell: a_val.tfrecord may be a set of --output=a.tfrecord, or an output of its own. So
each starter config says in its first line which output it belongs to.
"""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bakeline.errors import ConfigError
from bakeline.scripts import formats

_START = "# Written by bakeline convert: "
_COMPANIONS = ("_label_map.pbtxt", "_classes.txt")


def signature(output: Path, companions: Iterable[Path]) -> str:
    """The first line of a starter config."""
    return _START + " ".join(formats.quoted(path.name) for path in (output, *companions)) + "\n"


def outdated(
    output: Path, paths: Sequence[Path], inputs: Sequence[Path], input_records: Sequence[str]
) -> list[Path]:
    """The earlier files of output that paths, which are about to be written, do not replace.

    Raises:
        ConfigError: writing would destroy an input, or a file of another output.
    """
    from bakeline.data.storage.writing import existing_records

    own, stem = formats.quoted(output.name), formats.beside(output, "").name
    plain_config = formats.beside(output, ".config")
    found = existing_records(output)
    for config in (plain_config, *output.parent.glob(f"{glob.escape(stem)}_*.config")):
        owner, *companions = _signed(config) or [""]
        # a_val.config may be replaced by a run that names a_val.tfrecord, but not a_val.record.
        is_named = config == plain_config and not owner.startswith(formats.quoted(stem)[:-1])
        if config in paths and owner not in (own, "") and not is_named:
            raise ConfigError(
                f"{config} was written for --output={owner}, and would be replaced. Choose another "
                "--output, or delete that dataset first."
            )
        if config != plain_config and (owner == own or config in paths):
            found |= existing_records(formats.of_split(output, config.stem[len(stem) + 1 :]))
        if owner == own:
            beside = (formats.beside(output, ending) for ending in _COMPANIONS)
            found |= {config, *(each for each in beside if formats.quoted(each.name) in companions)}
    read = set(map(os.path.realpath, inputs))
    stale = [path for path in found - set(paths) if os.path.realpath(path) not in read]
    # Records may be rewritten under their own names, since the new files hold them all.
    records = set(map(os.path.realpath, input_records))
    for candidates, protected in ((paths, read), (stale, records)):
        if clash := [path for path in candidates if os.path.realpath(path) in protected]:
            raise ConfigError(
                f"{min(clash)} is an input, and writing {output} would destroy it. Choose another "
                "--output."
            )
    return sorted(filter(Path.is_file, stale))


def _signed(config: Path) -> list[str]:
    """The quoted names in a config's signature. A user's own config has none."""
    if not config.is_file():
        return []
    with config.open(encoding="utf-8-sig", errors="replace") as file:
        line = next((line for line in file if line.startswith(_START)), "")
    return re.findall(r'"(?:[^"\\]|\\.)*"', line)
