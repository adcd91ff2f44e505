"""From loader configs to iterables of batches over person datasets."""

from collections.abc import Mapping
from typing import Any

from bakeline import parallel
from bakeline.builders import sampler_builder
from bakeline.builders.people.dict_config import Options
from bakeline.data.people.collating import Collate
from bakeline.data.people.items import Field
from bakeline.data.people.loading import Loader
from bakeline.errors import ConfigError

_KEYS = ("num_workers", "pin_memory", "seed")
_SEQUENTIAL_KEYS = ("dataset", "batch_size", "drop_last")


def build(config: Any) -> list[Loader]:
    """Returns one loader for a dict, or one for each dict of a list.

    A config has a `sampler`, or else a `dataset`, all of which is read in order.

    With a dataset, batch_size is 10 and drop_last is false by default. num_workers counts threads,
    and never changes the result. pin_memory has no effect. In a mixed batch, a missing value is -1
    for integers and head_size, NaN for coordinates, 255 for masks, 0 for images and empty for
    paths.
    """
    if isinstance(config, list | tuple):
        return [_loader(Options(part, f"loader[{n}]")) for n, part in enumerate(config)]
    return [_loader(Options(config, "loader"))]


def build_collate_fn(header: Mapping[str, Field] | None = None) -> Collate:
    """Returns a function from items to a batch with all the keys of header, a dataset's."""
    return Collate(dict(header or {}))


def _loader(options: Options) -> Loader:
    options.allow("sampler", *_SEQUENTIAL_KEYS, *_KEYS)
    options.flag("pin_memory", True)  # PyTorch's option. NumPy batches are never pinned.
    workers = options.integer("num_workers", 4, minimum=-1)
    if workers == -1:
        workers = parallel.cores() - 1
    own = {key: options.get(key) for key in _SEQUENTIAL_KEYS if key in options}
    if "sampler" not in options:
        config = {"type": "sequential", "batch_size": 10, **own}
        place = options.place
    elif own:
        raise ConfigError(f"{options.place} has a sampler. Move {', '.join(own)} into it.")
    else:
        config, place = options.get("sampler"), f"{options.place}.sampler"
    sampler, dataset = sampler_builder.build(config, options.seed(None), place=place)
    return Loader(dataset, sampler, workers)
