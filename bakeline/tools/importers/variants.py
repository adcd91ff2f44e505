"""Finds the images that are one photo: copies, and variants that were resized or augmented.

Copies that were saved anew, resized, brightened, flipped or given quarter turns are found by their
16 x 16 thumbnails, which correlate by 0.99. Crops and free rotations are found only by name:
Roboflow's a_jpg.rf.HASH.jpg, Augmentor's names, and a_aug1.jpg or a_flipped.jpg beside a.jpg.
"""

import hashlib
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import fft, sparse, spatial
from scipy.sparse import csgraph

from bakeline import parallel
from bakeline.tools.importers import image_files, image_finder

_SIDE = 16  # of a thumbnail
_LEAST_CORRELATION = 0.99  # of the thumbnails of one photo
_FREQUENCIES = 4  # along each axis, in the search for candidates
_AT_ONCE = 256  # images queued for decoding

_ENDINGS = "|".join(suffix[1:] for suffix in image_finder.SUFFIXES)
# Names that only a tool gives: Roboflow's a_jpg.rf.HASH, Augmentor's cats_original_a.jpg_UUID.
_GENERATED = [
    re.compile(rf"(.+?)(?:[._](?:{_ENDINGS}))?[._-]rf[._-][0-9a-f]{{16,}}.*"),
    re.compile(rf".*?_original_(.+)\.(?:{_ENDINGS})_[0-9a-f-]{{36}}"),
    re.compile(r"(.+?)[ ._-]aug(?:mented)?(?:[ ._-]?\d+)*"),
]
# These words occur in the names of plain photos too, so they count only beside the original.
_CHANGE = (
    r"(?:aug|augmented|[hv]?flip|flipped|mirror|mirrored|rot|rotate|rotated|crop|cropped|blur|"
    r"blurred|noise|noisy|bright|brightness|contrast|zoom|shear|shift|resized|edited|copy)"
)
_EDITED = [
    re.compile(rf"(.+?)[ ._-]+{_CHANGE}(?![a-z]{{3}}).*"),
    re.compile(rf"{_CHANGE}[ ._-]?\d+[ ._-](.+)"),
    re.compile(rf"{_CHANGE}[ ._-](.+)"),
]


class Fingerprint(NamedTuple):
    digest: bytes  # of the decoded pixels, so that metadata and lossless formats make no difference
    thumbnail: np.ndarray  # float32 [_SIDE, _SIDE], of mean 0 and norm 1; zeros for a flat image


def fingerprints(paths: Sequence[str]) -> Iterator[Fingerprint]:
    return parallel.ordered_map(_fingerprint, paths, parallel.cores(), ahead=_AT_ONCE)


def photos(paths: Sequence[str], names: Sequence[str], classes: Sequence[str] = ()) -> list[int]:
    """A number for each image, which its variants share. Names count only within a class."""
    found = list(fingerprints(paths))
    links = [*_equal([each.digest for each in found]), *_similar(found)]
    links += _equal(_source_names(names, classes or [""] * len(names)))
    graph = sparse.coo_array((np.ones(len(links)), np.transpose(links)), (len(paths),) * 2)
    return csgraph.connected_components(graph, directed=False)[1].tolist()


def _fingerprint(path: str) -> Fingerprint:
    with image_files.opened(path) as file:
        is_deep = image_files.white_level(path, file) > 255
        image = file if file.mode.startswith("I") else file.convert("RGB")
        pixels = np.asarray(image, np.uint16 if is_deep else np.uint8)
    digest = hashlib.sha256(b"%a" % (pixels.shape,))
    if is_deep and pixels.ndim == 3:  # Pillow has cut these to 8 bits.
        digest.update(image_files.encoded(path, image_files.inspect(path)))
    digest.update(pixels.tobytes())
    gray = Image.fromarray(pixels.astype(np.float32)) if pixels.ndim == 2 else image.convert("F")
    thumbnail = np.asarray(gray.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    thumbnail = thumbnail - thumbnail.mean()
    norm = np.linalg.norm(thumbnail)
    return Fingerprint(digest.digest(), thumbnail / norm if norm > 1 else thumbnail * 0)


def _equal(keys: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Links each index to the first with its key."""
    firsts: dict[Hashable, int] = {}
    return [(firsts.setdefault(key, index), index) for index, key in enumerate(keys)]


def _source_names(names: Sequence[str], classes: Sequence[str]) -> list[Hashable]:
    """The name of each image's original. One that has no variant gets its own index."""
    stems = [re.sub(rf"\.(?:{_ENDINGS})$", "", re.split(r"[/\\]", n)[-1].lower()) for n in names]
    keys = list(zip(classes, stems, strict=True))
    present, sources = set(keys), dict[tuple[str, str], tuple[str, str]]()
    for name, stem in present:
        generated = (match[1] for each in _GENERATED if (match := each.fullmatch(stem)))
        edited = (match[1] for each in _EDITED if (match := each.fullmatch(stem)))
        for source in (*generated, *(each for each in edited if (name, each) in present)):
            sources.setdefault((name, stem), (name, source))
    originals = set(sources.values())
    for key in sources:
        while sources[key] in sources:  # a variant of a variant, whose name is longer
            sources[key] = sources[sources[key]]
    return [sources.get(key, key if key in originals else i) for i, key in enumerate(keys)]


def _similar(found: Sequence[Fingerprint]) -> Iterator[tuple[int, int]]:
    """Links images whose thumbnails correlate, in any flip or quarter turn."""
    thumbnails = np.stack([each.thumbnail for each in found])
    spectra = abs(fft.dctn(thumbnails, axes=(1, 2), norm="ortho")[:, :_FREQUENCIES, :_FREQUENCIES])
    # Flips change only a spectrum's signs, and quarter turns transpose it. So these points stay
    # the same, and no two are further apart than their thumbnails.
    pair = spectra, spectra.swapaxes(1, 2)
    points = (np.triu(np.maximum(*pair)) + np.tril(np.minimum(*pair), -1)).reshape(len(found), -1)
    tree, radius = spatial.KDTree(points, leafsize=64), (2 - 2 * _LEAST_CORRELATION) ** 0.5
    linked = np.array([not each.any() for each in thumbnails])
    # Only one image of a group searches, so that a video's frames do not take quadratic time.
    for index in sorted(range(len(found)), key=lambda index: found[index].digest):
        if not linked[index]:
            near = np.array(tree.query_ball_point(points[index], radius))
            turns = [image_files.upright(thumbnails[index], turn) for turn in range(1, 9)]
            correlations = np.tensordot(thumbnails[near], turns, ((1, 2), (1, 2))).max(axis=1)
            linked[near := near[correlations >= _LEAST_CORRELATION]] = True
            yield from ((index, other) for other in near.tolist())
