"""Volumes in files, and readers of them. Arrays here are [X, Y, Z]."""

import itertools

import nibabel
import numpy as np
from google.protobuf import text_format

from bakeline.builders import dataset_builder
from bakeline.protos.input_reader_pb2 import InputReader


def numbered(shape):
    """Each voxel holds its own index, from 1."""
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def rods(shape=(40, 36, 12)):
    """Bars along X, some of which touch, and which are longer than a crop."""
    labels = np.zeros(shape, np.uint16)
    for n, (y, z) in enumerate(itertools.product(range(1, shape[1] - 6, 6), (1, 7))):
        labels[2 + n : shape[0] - n % 3, y : y + 5 + n % 2, z : z + 4] = 7 * n + 1
    return labels


def saved(folder, more="", prefix="", **arrays):
    """Writes each array as Z, Y, X, and returns the text of a `volume` block."""
    for name, array in arrays.items():
        np.save(folder / f"{prefix}{name}.npy", array.T)
    paths = " ".join(
        f'{name}: "{folder / prefix}{"" if prefix else "/"}{name}.npy"' for name in arrays
    )
    return f"volume {{ {paths} {more} }}"


def nifti(path, array, affine=None, codes="RAS"):
    """Saves the same anatomy with its axes pointing that way. affine is the given array's."""
    image = nibabel.Nifti1Image(array, np.eye(4) if affine is None else affine)
    turn = nibabel.orientations
    image = image.as_reoriented(turn.ornt_transform(*map(turn.axcodes2ornt, ("RAS", codes))))
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


def step(name, fields=""):
    return f" step {{ {name} {{ {fields} }} }} "


def loader(volumes, text="", batch_size=4, **options):
    """Of NumPy arrays, with errors as they are raised."""
    config = reader(volumes, text)
    return dataset_builder.build_on_device(config, batch_size, framework="array", **options)


def first(volumes, text=""):
    return {key: values[0] for key, values in next(iter(loader(volumes, text, 1))).items()}


def reader(volumes, text="", device="CPU"):
    whole = f"volume_input_reader {{ {volumes} }} seed: 3 kernel_device: {device} {text}"
    return text_format.Parse(whole, InputReader())


def batches(volumes, text="", batch_size=4, device="CPU", **options):
    dataset = dataset_builder.build(reader(volumes, text, device), batch_size, **options)
    return dataset.as_numpy_iterator()


def examples(volumes, text="", count=12, device="CPU"):
    every = batches(volumes, text, device=device)
    rows = ({k: v[i] for k, v in b.items()} for b in every for i in range(len(b["image"])))
    return list(itertools.islice(rows, count))


def window(array, example):
    sides = zip(example["crop_begin"], example["image"].shape, strict=False)
    return array[tuple(slice(start, start + size) for start, size in sides)]


def crop(shape, more=""):
    return f" step {{ random_crop_volume {{ shape: {list(shape)} {more} }} }} "
