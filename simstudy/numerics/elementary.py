"""Elementary functions without branches or library calls, so that loops over them vectorise.

The C library's take one number at a time. These are within 4 units in the last place of them; sin and cos
add an error no larger than the rounding of their argument.
"""

import math

import numpy as np

from simstudy.numerics.jit import jit_inline

# Chebyshev fits, constant term first, to the part of each series that its function's docstring calls P.
_EXP = (
    1.0000000000000002, 0.33333333333333337, 0.08333333333324826, 0.016666666666660123,
    0.0027777777834427433, 0.00039682539726107235, 4.960304259190875e-05, 5.511453691999413e-06,
    5.524017689081949e-07, 5.020077099102064e-08,
)  # fmt: skip
_LOG = (
    0.6666666666666666, 0.4000000000000088, 0.28571428570802404, 0.22222222391987728,
    0.18181795610879042, 0.15386241293734357, 0.13268730539100895, 0.1308707158006738,
)  # fmt: skip
_SIN = (
    -0.16666666666666666, 0.008333333333333316, -0.00019841269841254955, 2.755731921915843e-06,
    -2.5052107616384595e-08, 1.6058977272815506e-10, -7.643969031052769e-13, 2.731428986122616e-15,
)  # fmt: skip
_ARCTAN = (
    -0.3333333333333333, 0.19999999999999804, -0.1428571428565962, 0.11111111105135144,
    -0.0909090875249078, 0.07692296345833015, -0.06666424361404927, 0.05878922970309668,
    -0.052304098866177415, 0.045513908032899016, -0.03456535729190067, 0.016279990057820565,
)  # fmt: skip
_TANH = (
    -0.3333333333333333, 0.13333333333329825, -0.05396825396361009, 0.021869488297234514,
    -0.008863229270067843, 0.0035920334653723926, -0.001454959384380466, 0.0005849653729022644,
    -0.00022107222975864633, 5.946956589774769e-05,
)  # fmt: skip

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_PI_LOW = 1.2246467991473532e-16  # π less its nearest float
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, left in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_SMALLEST_NORMAL = 2.2250738585072014e-308


@jit_inline
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Horner's rule on the even and the odd terms side by side, for an even number of coefficients."""
    even, odd = coefficients[-2], coefficients[-1]
    for k in range(len(coefficients) - 4, -1, -2):
        even, odd = coefficients[k] + x * x * even, coefficients[k + 1] + x * x * odd
    return even + x * odd


@jit_inline
def exp(x: float) -> float:
    """2ᵏ⁻¹ (2 + 2r + r² P(r)), where x = k ln 2 + r. Results below 4e-308 are 0."""
    x = -708.4 if x < -708.4 else x
    x = 710.1 if x > 710.1 else x
    shifted = x * 1.4426950408889634 + (_ROUNDER + 1022)
    k = shifted - (_ROUNDER + 1022)
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    half_power = np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64)
    return ((2.0 + 2.0 * r) + r * r * _polynomial(_EXP, r)) * float(half_power)


@jit_inline
def log(x: float) -> float:
    """k ln 2 + 2s + s³ P(s²), where x = 2ᵏ m with √½ ≤ m < √2, and s = (m - 1)/(m + 1)."""
    tiny = x < _SMALLEST_NORMAL
    bits = np.float64(x * 2.0**54 if tiny else x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    f = float(np.int64(bits - (exponent << 52)).view(np.float64)) - 1.0
    k = float(np.int32(exponent)) - (54.0 if tiny else 0.0)
    s = f / (2.0 + f)
    value = k * _LN2_HIGH + (f - (s * (f - s * s * _polynomial(_LOG, s * s)) - k * _LN2_LOW))
    value = value if x < math.inf else x
    value = -math.inf if x == 0.0 else value
    return math.nan if x < 0.0 else value


@jit_inline
def _sine(x: float, offset: float) -> float:
    """sin(x + offset·π) = ±(r + r³ P(r²)), where x + offset·π = kπ + r."""
    shifted = (x * (1 / math.pi) + offset) + _ROUNDER
    turns = (shifted - _ROUNDER) - offset
    r = (x - turns * math.pi) - turns * _PI_LOW
    value = r + r * r * r * _polynomial(_SIN, r * r)
    value = -value if np.float64(shifted).view(np.int64) & 1 else value
    return value if abs(x) < 1e15 else math.nan  # beyond it, floats are too sparse to have a phase


@jit_inline
def sin(x: float) -> float:
    return _sine(x, 0.0)


@jit_inline
def cos(x: float) -> float:
    return _sine(x, 0.5)


@jit_inline
def arctan(x: float) -> float:
    """0, π/4 or π/2, plus t + t³ P(t²) with |t| ≤ tan(π/8)."""
    size = abs(x)
    is_small, is_large = size < 0.4142135623730951, size > 2.414213562373095
    top = size if is_small else -1.0 if is_large else size - 1.0
    t = top / (1.0 if is_small else size if is_large else size + 1.0)
    base = 0.0 if is_small else math.pi / 2 if is_large else math.pi / 4
    return math.copysign(base + (t + t * t * t * _polynomial(_ARCTAN, t * t)), x)


@jit_inline
def tanh(x: float) -> float:
    """x + x³ P(x²) near 0, where 1 - 2/(1 + exp 2x) would cancel."""
    near, far = x + x * x * x * _polynomial(_TANH, x * x), 1.0 - 2.0 / (1.0 + exp(2.0 * abs(x)))
    return near if abs(x) < 0.5 else math.copysign(far, x)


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
