"""From a sampler config to a batch sampler and the dataset that it indexes."""

from typing import Any, NamedTuple

import numpy as np

from bakeline.builders.people import people_builder
from bakeline.builders.people.dict_config import Options, unknown
from bakeline.data import people
from bakeline.data.people import schedules
from bakeline.data.people.loading import BatchSampler
from bakeline.errors import ConfigError

SINGLE = ("sequential", "random", "pk")
MULTI: dict[str, schedules.Turns] = {
    "switching_sampler_shortest": schedules.switching_shortest,
    "switching_sampler_longest": schedules.switching_longest,
    "random_sampler_shortest": schedules.random_shortest,
    "random_sampler_longest": schedules.random_longest,
    "random_sampler_longest_keep": schedules.random_restarting,
    "random_sampler_length_weighted": schedules.random_restarting,
    "concatenated_shortest": schedules.joined_shortest,
    "concatenated_longest": schedules.joined_longest,
}
_MAX_WEIGHT_RATIO = 10_000  # an epoch grows with it, since the rarest source must finish


class Sampled(NamedTuple):
    sampler: BatchSampler
    dataset: people.Dataset


def build(config: Any, seed: int | None = None, *, place: str = "sampler") -> Sampled:
    """Returns (sampler, dataset). The sampler yields lists of indices into the dataset.

    Args:
        config: a dict with a `type`.
        seed: for the sampler and the datasets, where they have none of their own.
        place: what errors call the config.
    """
    options = Options(config, place)
    seed = options.seed(seed)
    schedule, dataset = (_multi if _type(options) in MULTI else _single)(options, seed)
    return Sampled(BatchSampler(schedule, seed), dataset)


def _type(options: Options) -> str:
    written = str(options.get("type"))
    name = written.lower().removesuffix("_sampler")
    if name not in (*SINGLE, *MULTI):
        raise unknown(f"{options.place}.type cannot be", written, (*SINGLE, *MULTI))
    return name


def _single(options: Options, seed: int | None) -> tuple[schedules.Schedule, people.Dataset]:
    kind = _type(options)
    sizes = ("P", "K") if kind == "pk" else ("batch_size",)
    options.allow("type", "dataset", "drop_last", "seed", *sizes)
    size, drop_last = options.integer(sizes[0]), options.flag("drop_last", False)
    dataset = options.get("dataset")
    if not isinstance(dataset, people.Dataset):
        dataset = people_builder.build(dataset, seed, place=f"{options.place}.dataset")

    schedule: schedules.Schedule
    if kind == "pk":
        if not all("pid" in row for row in dataset.data):
            raise ConfigError(f"{options.place}: pk needs identities, and {dataset.name} has none.")
        labels = np.array([row["pid"] for row in dataset.data])
        schedule = schedules.EachIdentity(labels, size, options.integer("K"), drop_last)
        count, unit = len(np.unique(labels)), "identities"
    else:
        schedule = schedules.EachItem(len(dataset), size, kind == "random", drop_last)
        count, unit = len(dataset), "items"
    if drop_last and count < size:
        raise ConfigError(
            f"{options.place} would give no batch: {sizes[0]} is {size}, but {dataset.name} has "
            f"{count} {unit}. Lower it, or set drop_last to false."
        )
    return schedule, dataset


def _multi(options: Options, seed: int | None) -> tuple[schedules.Schedule, people.Dataset]:
    kind = _type(options)
    is_weighted = kind == "random_sampler_length_weighted"
    options.allow("type", "samplers", "seed", *["weights"] * is_weighted)
    samplers = Options(options.get("samplers"), f"{options.place}.samplers")
    if not samplers.values:
        raise options.wrong("samplers", "a dict of at least one sampler")
    weights = _weights(options, len(samplers.values)) if is_weighted else None

    sources, datasets = [], []
    for label, config in samplers.values.items():
        source = Options(config, f"{samplers.place}.{label}")
        if _type(source) in MULTI:
            raise source.wrong("type", f"one of {', '.join(SINGLE)}, since samplers nest only once")
        if "seed" in source:
            raise ConfigError(f"{source.place} cannot have a seed. Give it to {options.place}.")
        schedule, dataset = _single(source, seed)
        sources.append(schedule)
        datasets.append(dataset)
    joined = people.MultiDataset(datasets)
    if len(joined.info) < len(joined.datasets):
        raise ConfigError(
            f"{samplers.place} reads {joined.name}, but the names must differ, "
            "because split_info tells the datasets apart by name."
        )
    return schedules.Mixture(sources, list(map(len, datasets)), MULTI[kind], weights), joined


def _weights(options: Options, count: int) -> tuple[float, ...] | None:
    written = options.get("weights", [1] * count)
    if written == "equal":
        return None
    if not isinstance(written, list | tuple) or len(written) != count:
        raise options.wrong("weights", f'"equal" or a list of {count} numbers')
    weights = options.numbers("weights", count, 1.0)
    if min(weights) <= 0 or max(weights) > min(weights) * _MAX_WEIGHT_RATIO:
        raise options.wrong("weights", f"above 0, and within a factor of {_MAX_WEIGHT_RATIO}")
    return weights
