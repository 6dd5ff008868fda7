"""Nonlinear models as a careful user would write them, with analytic Jacobians.

Each takes theta (p,) or (p, B, 1), and x (n,). Jacobians have one parameter per row.
"""

import numpy as np


def michaelis_menten(theta, x, xp=np):
    return theta[0] * x / (theta[1] + x)


def michaelis_menten_jacobian(theta, x):
    share = x / (theta[1] + x)
    return np.array([share, -theta[0] * share / (theta[1] + x)])


def logistic(theta, x, xp=np):
    return theta[0] + (theta[1] - theta[0]) / (1 + xp.exp((theta[2] - x) / theta[3]))


def logistic_jacobian(theta, x):
    z = (theta[2] - x) / theta[3]
    share = 1 / (1 + np.exp(z))
    slope = (theta[0] - theta[1]) / theta[3] * share * (1 - share)
    return np.array([1 - share, share, slope, -slope * z])


def damped_wave(theta, x, xp=np):
    return theta[0] * xp.exp(-theta[1] * x) * xp.cos(theta[2] * x + theta[3])


def damped_wave_jacobian(theta, x):
    decay, angle = np.exp(-theta[1] * x), theta[2] * x + theta[3]
    even, odd = decay * np.cos(angle), -theta[0] * decay * np.sin(angle)
    return np.array([even, -theta[0] * x * even, x * odd, odd])


def _nodes(theta, x, xp):
    width = len(theta) // 3
    theta = theta if theta.ndim > 1 else theta[:, None]
    return 1 / (1 + xp.exp(-(theta[: 2 * width : 2] * x + theta[1 : 2 * width : 2]))), theta[2 * width : -1]


def network(theta, x, xp=np):
    """One hidden layer, with parameters in simstudy's order."""
    nodes, weights = _nodes(theta, x, xp)
    return (weights[:, 0] @ nodes if theta.ndim == 1 else (weights * nodes).sum(axis=0)) + theta[-1]


def network_jacobian(theta, x):
    nodes, weights = _nodes(theta, x, np)
    width, out = len(nodes), np.empty((len(theta), *nodes.shape[1:]))
    slopes = out[1 : 2 * width : 2] = weights * nodes * (1 - nodes)
    out[: 2 * width : 2], out[2 * width : -1], out[-1] = slopes * x, nodes, 1
    return out
