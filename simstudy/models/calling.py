"""Functions written as `curve_fit` calls them, adapted to take one array for each input and parameters by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Adapted:
    function: Callable[..., Any]
    by_position: tuple[str, ...]  # the parameters that it cannot take by name, in its order
    stacks_inputs: bool  # it takes them all as one argument (d, n)

    def __call__(self, /, *inputs: Any, **parameters: Any) -> Any:
        if self.stacks_inputs:
            inputs = (np.array(inputs) if isinstance(inputs[0], np.ndarray) else inputs,)  # a tuple while it is traced
        in_order = [parameters.pop(name) for name in self.by_position]
        return self.function(*inputs, *in_order, **parameters)
