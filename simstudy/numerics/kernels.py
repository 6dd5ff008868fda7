"""The two written kernels. They live among the numerics so that the compile cache sees their edits."""

from functools import cache

from simstudy.numerics.arrays import Array, Integers
from simstudy.numerics.elementary import exp
from simstudy.numerics.jit import kernel
from simstudy.numerics.problem import Kernel

_NEGLIGIBLE = 1e-65  # below it a sigmoid or its slope is 0; their products would soon be subnormal, and slow


@cache
def linear_kernel() -> Kernel:
    """Σ θⱼ φⱼ, where x holds the basis φ."""
    return kernel(_sum_of_terms)


@cache
def network_kernel() -> Kernel:
    """A network of shape (layers, width, 1 for tanh or 0 for sigmoid); it needs layers·width + 1 spare rows."""
    return kernel(_network)


def _sum_of_terms(theta: Array, basis: Array, shape: Integers, out: Array) -> None:
    p, n = basis.shape
    for i in range(n):
        out[p, i] = 0.0
    for j in range(p):
        weight = theta[j]
        for i in range(n):
            out[j, i] = basis[j, i]
            out[p, i] += weight * basis[j, i]


def _network(theta: Array, x: Array, shape: Integers, out: Array) -> None:
    (inputs, n), p, layers, width = x.shape, len(theta), shape[0], shape[1]
    gain, shift = (2.0, 1.0) if shape[2] else (1.0, 0.0)  # tanh a = 2 s(2a) - 1
    output, total = p - width - 1, p + 1 + layers * width
    offset = theta[p - 1]
    for i in range(n):
        out[p - 1, i] = 1.0
        out[p, i] = offset

    # Forward. A node's slope goes in its bias's row of the Jacobian. The last layer's activations are
    # the output weights' own rows; earlier ones go to the spare rows. exp has a loop to itself, because
    # the processor overlaps the passes of a short loop better.
    first = 0
    for layer in range(layers):
        fan_in, below = (inputs, 0) if layer == 0 else (width, p + 1 + (layer - 1) * width)
        for node in range(width):
            bias, row = first + fan_in, output + node if layer == layers - 1 else p + 1 + layer * width + node
            for k in range(fan_in):
                weight, offset = -gain * theta[first + k], -gain * theta[bias]
                for i in range(n):
                    signal = x[k, i] if layer == 0 else out[below + k, i]
                    out[total, i] = (offset if k == 0 else out[total, i]) + weight * signal
            for i in range(n):
                out[total, i] = exp(out[total, i])
            weight = theta[output + node] if layer == layers - 1 else 1.0
            for i in range(n):
                s = 1.0 / (1.0 + out[total, i])
                slope = out[total, i] * s * s
                out[row, i] = gain * (0.0 if s < _NEGLIGIBLE else s) - shift
                out[bias, i] = (weight * gain * gain) * (slope if slope > _NEGLIGIBLE else 0.0)
            if layer == layers - 1:
                for i in range(n):
                    out[p, i] += weight * out[row, i]
            first += fan_in + 1

    # Backward: a bias's row is the slope times what the node feeds, and a weight's row that times its input.
    for layer in range(layers - 1, -1, -1):
        fan_in, below = (inputs, 0) if layer == 0 else (width, p + 1 + (layer - 1) * width)
        above, first = first, first - width * (fan_in + 1)
        for node in range(width):
            bias = first + node * (fan_in + 1) + fan_in
            if layer < layers - 1:
                for k in range(width):
                    weight, fed = theta[above + k * (width + 1) + node], above + k * (width + 1) + width
                    for i in range(n):
                        out[total, i] = (0.0 if k == 0 else out[total, i]) + weight * out[fed, i]
                for i in range(n):
                    out[bias, i] *= out[total, i]
            for k in range(fan_in):
                for i in range(n):
                    out[bias - fan_in + k, i] = out[bias, i] * (x[k, i] if layer == 0 else out[below + k, i])
