"""How inputs (n, d) look to expressions and to users' functions."""

from collections.abc import Sequence

from simstudy.numerics.arrays import Array


def input_names(inputs: int) -> list[str]:
    return ["x"] if inputs == 1 else [f"x{j + 1}" for j in range(inputs)]


def named_inputs(x: Array, names: Sequence[str] | None = None) -> dict[str, Array]:
    """The columns of x (..., d) by name. By default x1, x2, ..., and a lone input is also x."""
    if names is not None:
        return {name: x[..., j] for j, name in enumerate(names)}
    columns = named_inputs(x, input_names(x.shape[-1]))
    return columns | {"x1": x[..., 0]}


def as_users_x(x: Array) -> Array:
    """Users' functions get a lone input without its last axis."""
    return x[..., 0] if x.shape[-1] == 1 else x
