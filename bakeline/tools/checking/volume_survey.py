"""One pass over all voxels of a volume_input_reader, and then one batch of its crops."""

import dataclasses
import functools
import math

import numpy as np

from bakeline.data.core.plan import Batching, Plan
from bakeline.data.engine.loader import Loader
from bakeline.data.tf import fallback
from bakeline.data.volumes.regions import Region, Regions
from bakeline.errors import DataError
from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import Box
from bakeline.tools.checking.findings import Findings, Json
from bakeline.tools.checking.statistics import RecordFacts, Statistics


def survey(plan: Plan, volumes: Regions, findings: Findings) -> Json:
    """Like survey.survey. Each volume's region counts as a record."""
    statistics, voxels = Statistics(), sum(math.prod(region.shape) for region in volumes.regions)
    for region in volumes.regions:
        facts = RecordFacts([region.shape])
        try:
            look = functools.partial(_ids, volumes, region)
            ids = np.unique(np.concatenate(list(instances.scan(look, region.shape, region.name))))
            facts.objects = [] if volumes.label_dtype is None else [int(np.count_nonzero(ids))]
        except DataError as error:
            findings.note(str(error), is_error=True)
        statistics.add(facts)
    spread = statistics.objects.to_json()
    more = {"unit": "instances per volume", "empty": statistics.without_objects, "limit": None}
    trial = dataclasses.replace(plan, batching=Batching(2, False), cache_bytes=0, prefetch=0)
    batch = next(iter(Loader(trial, lambda: fallback)))
    return {
        "layout": "volume",
        "files": len({region.entry.files.image for region in volumes.regions}),
        "records": len(volumes.regions),
        "bytes": volumes.bytes_of(voxels) - voxels,
        "sizes": statistics.sizes(),
        "objects": spread and spread | more,
        "classes": None,
        "shuffle_buffer": {"records": 0, "bytes": 0},
        "outputs": {
            key: {"dtype": "string" if a.dtype.hasobject else a.dtype.name, "shape": [*a.shape[1:]]}
            for key, a in sorted(batch.items())
        },
    }


def _ids(volumes: Regions, region: Region, block: Box) -> np.ndarray:
    arrays = volumes.read(region, block)
    if not np.isfinite(arrays["image"]).all():
        raise DataError(
            f"{region.name} has NaN or infinite values. Replace them, as replace_nan does."
        )
    return instances.ids_in(arrays.get("instance_labels", np.zeros(1, np.uint8)))
