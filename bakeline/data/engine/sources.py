"""What the engine needs of a source: record_reader.py and volume_crops.py each have one kind."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from bakeline.data.core.plan import Order
from bakeline.data.core.step import Numbered
from bakeline.data.engine.stage import Stage


class Positions(Protocol):
    """Which example each position of the stream has. `order/stream.py` holds the kinds."""

    @property
    def unit(self) -> int:
        """How many positions go to one worker together."""

    @property
    def length(self) -> int | None:
        """None is endless."""

    def records(self, positions: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The epoch of each position, and its example, counted over all files or volumes."""


class Reader(Protocol):
    """Gives the examples at given origins. Threads may share it."""

    starts: np.ndarray  # the number of examples before each file or volume, and then of all

    def first_stage(self, steps: Sequence[Numbered]) -> tuple[Stage, Sequence[Numbered]]:
        """The stage that gives a chunk its columns, and the steps that are still to run."""


class Examples(Reader, Protocol):
    positions: Positions
    order_settings: dict[str, Any]  # what decides the positions, by its name in the config
    order_details: dict[str, Any]  # likewise, but not in states of version 1
    is_mixed: bool  # whether several sets take turns

    def fingerprint(self) -> int | str:
        """Changes with the examples, or with their order in the files."""

    def check_unchanged(self) -> None: ...

    def release(self) -> None:
        """Closes the files that it keeps open. They open again when they are needed."""

    def sizes(self, files: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The stored bytes of these examples, or zeros if they are not read as a whole."""


def common_settings(order: Order) -> dict[str, Any]:
    return {"shuffle": order.shuffle, "sample_1_of_n_examples": order.keep_one_in}
