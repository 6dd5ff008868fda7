"""The written kernels. They live among the numerics so that the compile cache sees their edits."""

import math
from functools import cache

from simstudy.numerics.arrays import Array, Integers
from simstudy.numerics.elementary import cos, exp, sin
from simstudy.numerics.jit import kernel
from simstudy.numerics.problem import Kernel
from simstudy.numerics.vectors import LANES, broadcast, load, load_cut, store, where

_NEGLIGIBLE = 1e-65  # below it a sigmoid or its slope is 0; their products would soon be subnormal, and slow


@cache
def linear_kernel() -> Kernel:
    """Σ θⱼ φⱼ, where x holds the basis φ."""
    return kernel(_sum_of_terms)


@cache
def fourier_kernel() -> Kernel:
    """The terms 1, √2 cos 2πx, √2 sin 2πx, √2 cos 4πx, ..."""
    return kernel(_fourier)


@cache
def legendre_kernel() -> Kernel:
    """The terms √(2j + 1) Pⱼ(2x - 1)."""
    return kernel(_legendre)


@cache
def network_kernel() -> Kernel:
    """A network of shape (layers, width, 1 for tanh or 0 for sigmoid); it needs (layers - 1)·width spare rows."""
    return kernel(_network)


def _sum_of_terms(theta: Array, basis: Array, shape: Integers, out: Array) -> None:
    p, n = basis.shape
    for j in range(p):
        weight = theta[j]
        for t in range(0, n, LANES):
            term = load_cut(basis, j, t)
            store(out, j, t, term)
            store(out, p, t, load(out, p, t) + weight * term if j else weight * term)


def _fourier(theta: Array, x: Array, shape: Integers, out: Array) -> None:
    p = len(theta)
    for t in range(0, x.shape[1], LANES):
        angle = 2.0 * math.pi * load_cut(x, 0, t)
        cosine, sine, value = cos(angle), sin(angle), broadcast(theta[0])
        real, imaginary = broadcast(math.sqrt(2.0)), broadcast(0.0)
        store(out, 0, t, 1.0)
        for j in range(1, p):
            if j & 1:
                real, imaginary = real * cosine - imaginary * sine, real * sine + imaginary * cosine
            term = real if j & 1 else imaginary
            store(out, j, t, term)
            value += theta[j] * term
        store(out, p, t, value)


def _legendre(theta: Array, x: Array, shape: Integers, out: Array) -> None:
    """The orthonormal recurrence, bⱼ φⱼ = u φⱼ₋₁ - bⱼ₋₁ φⱼ₋₂ with bⱼ = j/√(4j² - 1)."""
    p, n, last = len(theta), x.shape[1], 0.0
    for t in range(0, n, LANES):
        store(out, 0, t, 1.0)
        store(out, p, t, theta[0])
    for j in range(1, p):
        link, weight = j / math.sqrt(4.0 * j * j - 1.0), theta[j]
        for t in range(0, n, LANES):
            term = ((2.0 * load_cut(x, 0, t) - 1.0) * load(out, j - 1, t) - last * load(out, max(j - 2, 0), t)) / link
            store(out, j, t, term)
            store(out, p, t, load(out, p, t) + weight * term)
        last = link


def _network(theta: Array, x: Array, shape: Integers, out: Array) -> None:
    (inputs, n), p, layers, width = x.shape, len(theta), shape[0], shape[1]
    gain, shift = (2.0, 1.0) if shape[2] else (1.0, 0.0)  # tanh a = 2 s(2a) - 1
    output = p - width - 1
    for t in range(0, n, LANES):
        store(out, p - 1, t, 1.0)
        store(out, p, t, theta[p - 1])

    # Forward. A node's slope goes in its bias's row of the Jacobian. The last layer's activations are
    # the output weights' own rows; earlier ones go to the spare rows. exp has a loop to itself, because
    # the processor overlaps the passes of a short loop better.
    first = 0
    for layer in range(layers):
        fan_in, below = (inputs, 0) if layer == 0 else (width, p + 1 + (layer - 1) * width)
        is_last = layer == layers - 1
        for node in range(width):
            bias, row = first + fan_in, output + node if is_last else p + 1 + layer * width + node
            for k in range(fan_in):
                weight, offset = -gain * theta[first + k], broadcast(-gain * theta[bias])
                for t in range(0, n, LANES):
                    signal = load_cut(x, k, t) if layer == 0 else load(out, below + k, t)
                    store(out, row, t, (load(out, row, t) if k else offset) + weight * signal)
            for t in range(0, n, LANES):
                store(out, row, t, exp(load(out, row, t)))
            weight = theta[output + node] if is_last else 1.0
            for t in range(0, n, LANES):
                odds = load(out, row, t)
                s = 1.0 / (1.0 + odds)
                slope, activation = odds * s * s, gain * where(s < _NEGLIGIBLE, 0.0, s) - shift
                store(out, row, t, activation)
                store(out, bias, t, (weight * gain * gain) * where(slope > _NEGLIGIBLE, slope, 0.0))
                if is_last:
                    store(out, p, t, load(out, p, t) + weight * activation)
            first += fan_in + 1

    # Backward: a bias's row is the slope times what the node feeds, and a weight's row that times its input.
    for layer in range(layers - 1, -1, -1):
        fan_in, below = (inputs, 0) if layer == 0 else (width, p + 1 + (layer - 1) * width)
        above, first = first, first - width * (fan_in + 1)
        for node in range(width):
            bias = first + node * (fan_in + 1) + fan_in
            if layer < layers - 1:
                for t in range(0, n, LANES):
                    fed = broadcast(0.0)
                    for k in range(width):
                        fed += theta[above + k * (width + 1) + node] * load(out, above + k * (width + 1) + width, t)
                    store(out, bias, t, load(out, bias, t) * fed)
            for k in range(fan_in):
                for t in range(0, n, LANES):
                    signal = load_cut(x, k, t) if layer == 0 else load(out, below + k, t)
                    store(out, bias - fan_in + k, t, load(out, bias, t) * signal)
