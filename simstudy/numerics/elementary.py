"""exp and log without branches or library calls, so that loops over them vectorise.

Both are within 2 units in the last place of the C library's, which takes one number at a time.
"""

import math

import numpy as np

from simstudy.numerics.jit import jit_inline

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, left in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_SMALLEST_NORMAL = 2.2250738585072014e-308


@jit_inline
def exp(x: float) -> float:
    """2ᵏ exp(r) with |r| ≤ ln 2 / 2, by Taylor's series. Results below 1e-307 are 0."""
    shifted = x * 1.4426950408889634 + _ROUNDER
    k = shifted - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600 + r * (1 / 6227020800))
    series = r + r2 * (low + r4 * (middle + r4 * high))
    half_power = np.int64((np.float64(shifted).view(np.int64) + 1022) << 52).view(np.float64)
    value = (2.0 + 2.0 * series) * float(half_power)
    value = 0.0 if x < -707.0 else value
    return math.inf if x > 709.782712893384 else value


@jit_inline
def log(x: float) -> float:
    """k ln 2 + 2 artanh((m - 1)/(m + 1)), where x = 2ᵏ m and √½ ≤ m < √2."""
    tiny = x < _SMALLEST_NORMAL
    bits = np.float64(x * 2.0**54 if tiny else x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    f = float(np.int64(bits - (exponent << 52)).view(np.float64)) - 1.0
    k = float(np.int32(exponent)) - (54.0 if tiny else 0.0)
    s = f / (2.0 + f)
    z = s * s
    z2 = z * z
    z4 = z2 * z2
    low = (2 / 3 + z * (2 / 5)) + z2 * (2 / 7 + z * (2 / 9))
    middle = (2 / 11 + z * (2 / 13)) + z2 * (2 / 15 + z * (2 / 17))
    series = z * (low + z4 * (middle + z4 * (2 / 19 + z * (2 / 21))))
    value = k * _LN2_HIGH + (f - (s * (f - series) - k * _LN2_LOW))
    value = value if x < math.inf else x
    value = -math.inf if x == 0.0 else value
    return math.nan if x < 0.0 else value


@jit_inline
def power(base: float, exponent: float) -> float:
    """base^exponent for a base that is not negative."""
    value = exp(exponent * log(base))
    return 1.0 if exponent == 0.0 else value


@jit_inline
def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + exp(-x))


@jit_inline
def chain(outer: float, inner: float) -> float:
    """The chain rule's product, in which 0·∞ is 0."""
    product = outer * inner
    return product if product == product else 0.0
