"""The integer feature by which `identity_batches` groups records of any layout."""

import numpy as np
from tqdm import tqdm

from bakeline.data.core.plan import Identities
from bakeline.data.core.records import RecordFile
from bakeline.data.storage import framing
from bakeline.errors import DataError, did_you_mean


def read_labels(files: tuple[RecordFile, ...], groups: Identities, workers: int) -> np.ndarray:
    """Each record's identity. There must be enough for a batch for each worker."""
    feature = groups.feature
    labels = []
    for file in tqdm(files, f'Reading "{feature}"', unit=" files", delay=1):
        for number, record in enumerate(framing.payloads(file, verify=True)):
            stored = framing.features_of(record).feature
            if len(stored[feature].int64_list.value if feature in stored else ()) != 1:
                hint = "" if feature in stored else did_you_mean(feature, stored)
                raise DataError(
                    f'{file.path}, record {number}: "{feature}" must be one int64.{hint}'
                )
            labels.append(stored[feature].int64_list.value[0])
    if (distinct := len(set(labels))) < groups.p * workers:
        raise DataError(
            f'"{feature}" has {distinct} distinct values, too few for {workers} batch(es) of '
            f"p: {groups.p}."
        )
    return np.array(labels, np.int64)
