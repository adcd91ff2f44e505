"""From a dict, or a list of them, to a person dataset.

A list gives (item, dataset name) pairs. Re-identification sets join only each other, and get
disjoint ranges of pid. filter_fn, pid_limit and limit apply in that order. "filter_junk" drops pid
-1 and, outside test sets, Market-1501's distractors. query_file lists a test set's queries, and
valid_file MPII's validation images. Every loader_fn reads RGB with Pillow, whose limit is twice
PIL.Image.MAX_IMAGE_PIXELS.
"""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from bakeline.builders.people import transform_builder
from bakeline.builders.people.dict_config import Options
from bakeline.data import people
from bakeline.data.people import attributes, coco_stuff, files, lip, mpii, reid
from bakeline.data.people.dataset import Row
from bakeline.data.people.transforms import CropFromBox, Transform
from bakeline.errors import ConfigError

_KEYS = (
    *("name", "data_dir", "source_file", "split"),
    *("transform", "loader_fn", "filter_fn", "limit", "seed", "skip_missing_images"),
)
_LOADERS = ("cv2", "pil", "pil2cv", "cv2pil")  # all give RGB, so Pillow serves for each


def is_config(config: Any) -> bool:
    """Whether config has the form of this dialect."""
    if isinstance(config, list | tuple):
        return bool(config) and all(isinstance(part, Mapping) for part in config)
    return isinstance(config, Mapping)


def build(config: Any, seed: int | None = None, *, place: str = "dataset") -> people.Dataset:
    """Builds the dataset that a dict describes, or joins those of a list.

    Args:
        config: a dict, or a list of them.
        seed: for the datasets that have none of their own.
        place: what errors call the config.
    """
    if isinstance(config, list | tuple):
        parts = [build(part, seed, place=f"{place}[{n}]") for n, part in enumerate(config)]
        return _joined(parts, place)
    options = Options(config, place)
    name = options.choice("name", DATASETS)
    options.choice("loader_fn", _LOADERS, "cv2")
    return DATASETS[name](name, options, options.seed(seed))


def _joined(datasets: list[people.Dataset], place: str) -> people.Dataset:
    if not datasets:
        raise ConfigError(f"{place} is an empty list. Give at least one dataset.")
    if len(datasets) == 1:
        return datasets[0]
    identified = [dataset for dataset in datasets if isinstance(dataset, people.ReidDataset)]
    if not identified:
        return people.MultiDataset(datasets)
    if len(identified) < len(datasets) or len({part.is_renumbered for part in identified}) > 1:
        raise ConfigError(
            f"{place} joins {', '.join(dataset.name for dataset in datasets)}, but "
            "re-identification sets join only each other, and _test sets only _test sets. "
            "Mix them with a multi-dataset sampler."
        )
    return people.ConcatReidDataset(identified)


def _reid(name: str, options: Options, seed: int | None) -> people.ReidDataset:
    is_test = name.endswith("_test")
    options.allow(*_KEYS, "pid_limit", *["query_file"] * is_test)
    transform, data_dir = _transform(options), options.path("data_dir")
    splits = ("test", "gallery", "query") if is_test else tuple(reid.FOLDERS)
    split = options.choice("split", splits, splits[0])
    if "source_file" in options:
        rows = reid.read_list(options.path("source_file"), data_dir)
    else:
        rows = reid.scan(data_dir, split)
    if is_test:
        queries = []
        if "query_file" in options:
            queries = reid.read_list(options.path("query_file"), data_dir)
        elif split == "test" and "source_file" not in options:
            queries = reid.scan(data_dir, "query")
        rows = [{**row, "is_query": split == "query"} for row in rows]
        rows += [{**row, "is_query": True} for row in queries]
    rows = [{**row, "row_idx": n} for n, row in enumerate(rows)]
    return people.ReidDataset(name, _select(rows, options), transform, seed, renumber=not is_test)


def _attributes(
    schema: attributes.Schema, name: str, options: Options, seed: int | None
) -> people.AttributeDataset:
    options.allow(*_KEYS)
    _transform(options)  # checked, though a table has no pixels
    split = options.choice("split", ("train", "test"), "train")
    rows = attributes.read_rows(_source(options, f"{schema.variable}.mat"), schema, split)
    return people.AttributeDataset(name, _select(rows, options), schema)


def _attributes_with_images(name: str, options: Options, seed: int | None) -> people.Dataset:
    shared = {*_KEYS, "pid_limit"} - {"name", "seed", "source_file", "split"}
    options.allow("name", "seed", "attribute", "reid", *sorted(shared))
    family = name.removesuffix("_attribute_reid")

    def part(key: str, names: tuple[str, ...], defaults: dict[str, Any]) -> Any:
        own = Options(options.get(key, {}), f"{options.place}.{key}")
        config = {**defaults, **own.values, "name": own.choice("name", names, names[0])}
        return build(config, seed, place=own.place)

    inherited = {key: options.get(key) for key in shared if key in options}
    images = part("reid", (family, f"{family}_test"), inherited)
    split = "train" if images.is_renumbered else "test"
    defaults = {"split": split, "data_dir": inherited.get("data_dir")}
    table = part("attribute", (f"{family}_attribute",), defaults)
    return people.AttributeReidDataset(name, images, table)


def _mpii(name: str, options: Options, seed: int | None) -> people.Mpii:
    options.allow(*_KEYS, "valid_file")
    transform, data_dir = _transform(options, has_boxes=True), options.path("data_dir")
    split = options.choice("split", ("train", "val", "test"), "train")
    source = _source(options, "mpii_human_pose_v1_u12_1.mat")
    lists = [os.path.join(top, "valid_images.txt") for top in (data_dir, os.path.dirname(source))]
    if "valid_file" in options:
        lists = [options.path("valid_file")]
    valid_file = None
    if split == "val" or any(map(os.path.exists, lists)):
        advice = "MPII has no validation split of its own: list its images in valid_file."
        valid_file = files.first_existing(*dict.fromkeys(lists), advice=advice)
    rows = mpii.read_rows(source, _folder_or_top(data_dir, "images"), split, valid_file)
    return people.Mpii(name, _select(rows, options), transform, seed)


def _lip(name: str, options: Options, seed: int | None) -> people.Lip:
    options.allow(*_KEYS)
    transform, split = _transform(options), options.choice("split", ("train", "val"), "train")
    source = options.path("source_file") if "source_file" in options else None
    rows = lip.read_rows(options.path("data_dir"), split, source)
    return people.Lip(name, _select(rows, options), transform, seed)


def _coco_stuff(name: str, options: Options, seed: int | None) -> people.CocoStuff:
    options.allow(*_KEYS)
    transform, data_dir = _transform(options), options.path("data_dir")
    split = f"{options.choice('split', ('train', 'val'), 'train')}2017"
    source = _source(
        options,
        f"annotations/stuff_{split}.json",
        f"stuffthingmaps/{split}",
        f"annotations/{split}",
    )
    read = coco_stuff.scan_maps if os.path.isdir(source) else coco_stuff.read_annotations
    rows, classes = read(source, _folder_or_top(data_dir, split, f"images/{split}"))
    return people.CocoStuff(name, _select(rows, options), classes, transform, seed)


DATASETS: dict[str, Callable[[str, Options, int | None], people.Dataset]] = {
    "market1501": _reid,
    "market1501_test": _reid,
    "market1501_attribute": functools.partial(_attributes, attributes.MARKET),
    "market1501_attribute_reid": _attributes_with_images,
    "duke_mtmc": _reid,
    "duke_mtmc_test": _reid,
    "duke_mtmc_attribute": functools.partial(_attributes, attributes.DUKE),
    "duke_mtmc_attribute_reid": _attributes_with_images,
    "mpii": _mpii,
    "lip": _lip,
    "coco_stuff": _coco_stuff,
}


def _transform(options: Options, *, has_boxes: bool = False) -> Transform:
    place = f"{options.place}.transform"
    transform = transform_builder.build(options.get("transform", {}), place)
    if CropFromBox() in transform.steps and not has_boxes:
        raise ConfigError(f"{place} has cropfrombbox, but only mpii has boxes. Remove the step.")
    return transform


def _source(options: Options, *usual_names: str) -> str:
    """source_file, or else the file of one of the usual names in data_dir."""
    if "source_file" in options or "data_dir" not in options:
        return options.path("source_file")
    paths = [os.path.join(options.path("data_dir"), name) for name in usual_names]
    return files.first_existing(*paths, advice=f"Set {options.place}.source_file.")


def _folder_or_top(data_dir: str, *names: str) -> str:
    return next(filter(os.path.isdir, (os.path.join(data_dir, name) for name in names)), data_dir)


def _select(rows: list[Row], options: Options) -> list[Row]:
    """Applies filter_fn, pid_limit and limit, in this order. What remains must have its images."""
    has_images, skips = rows and "path" in rows[0], options.flag("skip_missing_images", False)
    if has_images and skips:
        rows = files.with_images(rows, options.place, skip_missing=True)
    keep = options.values.get("filter_fn")
    if callable(keep):
        rows = list(filter(keep, rows))
    elif keep is not None:
        options.choice("filter_fn", ("filter_junk",))
        if rows and "pid" not in rows[0]:
            raise ConfigError(f"{options.place} has no pid, so filter_junk cannot apply to it.")
        # A test set's distractors, with pid 0, belong in its gallery: scores count them.
        rows = [row for row in rows if row["pid"] >= (0 if "is_query" in row else 1)]
    if "pid_limit" in options:
        pids = set(list(dict.fromkeys(row["pid"] for row in rows))[: options.integer("pid_limit")])
        rows = [row for row in rows if row["pid"] in pids]
    if not rows:
        raise ConfigError(f"{options.place} has no items. Check its split and its filter_fn.")
    rows = rows[: options.integer("limit", len(rows))]
    if has_images and not skips:
        files.with_images(rows, options.place, skip_missing=False)
    return rows
