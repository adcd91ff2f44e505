"""Loads the libraries that the benchmarks compare with. bakeline does not depend on them."""

import importlib
import sys
from types import ModuleType
from unittest import mock

# SKOOTS imports these for its models and configs. Its skeleton functions never call them.
_UNUSED_BY_SKOOTS = (
    "bism",
    "bism.backends",
    "bism.models",
    "bism.models.spatial_embedding",
    "bism.modules",
    "yacs",
    "yacs.config",
)


def load_skoots() -> ModuleType | None:
    """Returns skoots.lib.skeleton, or None after saying how to install it."""
    for name in _UNUSED_BY_SKOOTS:
        sys.modules.setdefault(name, mock.MagicMock())
    try:
        return importlib.import_module("skoots.lib.skeleton")
    except ImportError as error:
        print(
            f"SKOOTS is not timed ({error}): pip install torch && pip install --no-deps skoots",
            file=sys.stderr,
        )
        return None
