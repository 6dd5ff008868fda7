"""Running users' code safely: copies of its objects, and what it raised or warned of, in words."""

import copy
import random
import sys
from collections.abc import Iterable
from typing import Any
from warnings import WarningMessage

import numpy as np

_LONGEST, _MOST_WARNINGS = 500, 20

# The objects behind np.random.normal and random.gauss, by id. scipy's distributions hold the first.
# A copy of either would go unseeded, so they are never copied or pickled.
GLOBAL_GENERATORS = {id(each): each for each in (np.random.mtrand._rand, vars(random)["_inst"])}


def global_generator(position: int) -> Any:
    return list(GLOBAL_GENERATORS.values())[position]


def torch_generator() -> Any:
    """PyTorch's global generator, if PyTorch is loaded."""
    return getattr(sys.modules.get("torch"), "default_generator", None)


def seed_torch(seed: int) -> None:
    """As `torch.manual_seed`, without the record of the stack that it keeps for each device not yet in use."""
    if generator := torch_generator():
        generator.manual_seed(seed)
        if sys.modules["torch"].cuda.is_initialized():
            sys.modules["torch"].cuda.manual_seed_all(seed)


def seed_globals(words: np.ndarray) -> None:
    """Seed NumPy's, Python's and PyTorch's global generators from ten random words of 32 bits."""
    words = words.astype(np.uint32)
    np.random.seed(words[:4])
    random.seed(words[4:8].tobytes())
    seed_torch(int.from_bytes(words[8:].tobytes(), "little"))


def deep_copy(value: Any, shared: Iterable[Any] = ()) -> Any:
    """A copy that still holds the global generators themselves, and any objects that are `shared`."""
    return copy.deepcopy(value, GLOBAL_GENERATORS | {id(each): each for each in shared})


def printable(text: str) -> str:
    """Text that UTF-8 can hold: a file name, for one, may contain lone surrogates."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _said(error: object) -> str:
    try:
        return printable(str(error))
    except Exception:
        return "(its message cannot be shown)"


def failure_text(error: BaseException, prefix: str = "") -> str:
    return f"{prefix}{type(error).__name__}: {_said(error)}"[:_LONGEST]


def warning_text(caught: Iterable[WarningMessage]) -> str | None:
    """Each distinct warning on a line of its own, or None if there were none."""
    lines = dict.fromkeys(" ".join(f"{each.category.__name__}: {_said(each.message)}".split()) for each in caught)
    return "\n".join(line[:_LONGEST] for line in list(lines)[:_MOST_WARNINGS]) or None


def joined_warnings(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """Two columns of `warning_text` as one."""
    if first is None or second is None:
        return second if first is None else first
    return np.array(
        ["\n".join(dict.fromkeys(filter(None, pair))) or None for pair in zip(first, second, strict=True)], object
    )
