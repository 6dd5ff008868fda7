"""Elementary functions of vectors.

The C library's take one number at a time. These are within 4 units in the last place of them; sin and cos
add an error no larger than the rounding of their argument.
"""

import math
from collections.abc import Callable

from simstudy.numerics.jit import jit_merged
from simstudy.numerics.vectors import LANES, Vector, broadcast, copysign, from_bits, lane, to_bits, where, with_lane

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
_ONE_BITS, _SQRT_HALF_BITS, _TWO_TO_52_BITS = 0x3FF << 52, 0x3FE6A09E667F3BCD, 0x433 << 52
_FRACTION_BITS = 2**52 - 1
_SMALLEST_NORMAL = 2.2250738585072014e-308


@jit_merged
def _polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    """Horner's rule on the even and the odd terms side by side, for an even number of coefficients."""
    even, odd = broadcast(coefficients[-2]), broadcast(coefficients[-1])
    for k in range(len(coefficients) - 4, -1, -2):
        even, odd = coefficients[k] + x * x * even, coefficients[k + 1] + x * x * odd
    return even + x * odd


@jit_merged
def exp(x: Vector) -> Vector:
    """2ᵏ⁻¹ (2 + 2r + r² P(r)), where x = k ln 2 + r. Results below 4e-308 are 0."""
    x = where(x < -708.4, -708.4, x)
    x = where(x > 710.1, 710.1, x)
    shifted = x * 1.4426950408889634 + (_ROUNDER + 1022)
    k = shifted - (_ROUNDER + 1022)
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    return ((2.0 + 2.0 * r) + r * r * _polynomial(_EXP, r)) * from_bits(to_bits(shifted) << 52)


@jit_merged
def log(x: Vector) -> Vector:
    """k ln 2 + 2s + s³ P(s²), where x = 2ᵏ m with √½ ≤ m < √2, and s = (m - 1)/(m + 1)."""
    tiny = x < _SMALLEST_NORMAL
    bits = to_bits(where(tiny, x * 2.0**54, x)) + (_ONE_BITS - _SQRT_HALF_BITS)
    f = from_bits((bits & _FRACTION_BITS) + _SQRT_HALF_BITS) - 1.0
    k = from_bits(bits >> 52 | _TWO_TO_52_BITS) - where(tiny, 2.0**52 + 1023 + 54, 2.0**52 + 1023)
    s = f / (2.0 + f)
    value = k * _LN2_HIGH + (f - (s * (f - s * s * _polynomial(_LOG, s * s)) - k * _LN2_LOW))
    value = where(x < math.inf, value, x)
    value = where(x == 0.0, -math.inf, value)
    return where(x < 0.0, math.nan, value)


@jit_merged
def _sine(x: Vector, offset: float) -> Vector:
    """sin(x + offset·π) = ±(r + r³ P(r²)), where x + offset·π = kπ + r."""
    shifted = (x * (1 / math.pi) + offset) + _ROUNDER
    turns = (shifted - _ROUNDER) - offset
    r = (x - turns * math.pi) - turns * _PI_LOW
    value = r + r * r * r * _polynomial(_SIN, r * r)
    value = from_bits(to_bits(value) ^ to_bits(shifted) << 63)  # an odd k turns the sign
    return where(abs(x) < 1e15, value, math.nan)  # beyond it, floats are too sparse to have a phase


@jit_merged
def sin(x: Vector) -> Vector:
    return _sine(x, 0.0)


@jit_merged
def cos(x: Vector) -> Vector:
    return _sine(x, 0.5)


@jit_merged
def arctan(x: Vector) -> Vector:
    """0, π/4 or π/2, plus t + t³ P(t²) with |t| ≤ tan(π/8)."""
    size = abs(x)
    is_small, is_large = size < 0.4142135623730951, size > 2.414213562373095
    top = where(is_small, size, where(is_large, -1.0, size - 1.0))
    t = top / where(is_small, 1.0, where(is_large, size, size + 1.0))
    base = where(is_small, 0.0, where(is_large, math.pi / 2, math.pi / 4))
    return copysign(base + (t + t * t * t * _polynomial(_ARCTAN, t * t)), x)


@jit_merged
def tanh(x: Vector) -> Vector:
    """x + x³ P(x²) near 0, where 1 - 2/(1 + exp 2x) would cancel."""
    near, far = x + x * x * x * _polynomial(_TANH, x * x), 1.0 - 2.0 / (1.0 + exp(2.0 * abs(x)))
    return where(abs(x) < 0.5, near, copysign(far, x))


@jit_merged
def power(base: Vector, exponent: Vector) -> Vector:
    """base^exponent for a base that is not negative."""
    return where(exponent == 0.0, 1.0, exp(exponent * log(base)))


@jit_merged
def whole_power(base: Vector, exponent: int) -> Vector:
    """By repeated squaring, which the compiler unrolls for a constant exponent."""
    value, left = broadcast(1.0), abs(exponent)
    while left:
        value = value * base if left & 1 else value
        base, left = base * base, left >> 1
    return value if exponent >= 0 else 1.0 / value


@jit_merged
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(-x))


@jit_merged
def chain(outer: Vector, inner: Vector) -> Vector:
    """The chain rule's product, in which 0·∞ is 0."""
    product = outer * inner
    return where(product == product, product, 0.0)


@jit_merged
def each(function: Callable[[float], float], a: Vector) -> Vector:
    """A function of one number, lane by lane."""
    for k in range(LANES):
        a = with_lane(a, k, function(lane(a, k)))
    return a


@jit_merged
def each_pair(function: Callable[[float, float], float], a: Vector, b: Vector) -> Vector:
    for k in range(LANES):
        a = with_lane(a, k, function(lane(a, k), lane(b, k)))
    return a
