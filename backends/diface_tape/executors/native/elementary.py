"""Elementary functions of float64 without branches or tables, so that loops over them vectorise.

Each reduces its argument exactly, and sums a Taylor series until the next term is below a tenth of an ulp.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from diface_tape.executors.native.expressions import Value

_ROUNDER = 1.5 * 2.0**52
"""Adding this rounds a number to an integer, which the low bits of the sum then hold."""
_MANTISSA_BITS, _BIAS = 52, 1023
_LARGEST_REDUCED_ANGLE = 2.0**20


def _bits(number: float) -> int:
    return int(np.float64(number).view(np.int64))


def _split(number: Fraction, count: int) -> list[float]:
    """Floats that add up to the number. All but the last have 32 bits, so their small multiples are exact."""
    if count == 1:
        return [float(number)]
    unit = Fraction(2) ** (math.frexp(number)[1] - 32)
    head = number // unit * unit
    return [float(head), *_split(number - head, count - 1)]


_LN2 = _split(Fraction("0.693147180559945309417232121458176568075500134360255254"), 2)
_HALF_PI = _split(Fraction("1.570796326794896619231321691639751442098584699687552910"), 4)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.apply("fmuladd", x, coefficient)
    return total


def _reduce(x: Value, period: Sequence[float]) -> tuple[Value, Value]:
    """The integer n and the small r in ``x = n * sum(period) + r``."""
    shifted = x.apply("fmuladd", 1 / sum(period), _ROUNDER)
    count = shifted - _ROUNDER
    for part in period:
        x = count.apply("fmuladd", -part, x)
    return shifted.view("i8") - _bits(_ROUNDER), x


def _power_of_two(n: Value) -> Value:
    return ((n + _BIAS) << _MANTISSA_BITS).view("f8")


def _exponential_parts(x: Value, lowest: float) -> tuple[Value, Value]:
    """n and q in ``exp(x) = 2**n * (1 + q)``."""
    x = x.unless(x < lowest, lowest)
    n, r = _reduce(x.unless(x > 710.0, 710.0), _LN2)
    return n, (r * r).apply("fmuladd", _polynomial(r, [1 / math.factorial(k) for k in range(2, 14)]), r)


def exp(x: Value) -> Value:
    n, q = _exponential_parts(x, -746.0)
    # In two steps, since 2**n alone may overflow or be subnormal.
    half = n >> 1
    return (q + 1.0) * _power_of_two(half) * _power_of_two(n - half)


def expm1(x: Value) -> Value:
    n, q = _exponential_parts(x, -40.0)
    half = _power_of_two(n - 1)
    return (half.apply("fmuladd", q, half - 0.5) * 2.0).unless(abs(x) < 2.0**-60, x)


def tanh(x: Value) -> Value:
    size = abs(x)
    grown = expm1(size.unless(size > 20.0, 20.0) * 2.0)
    return (grown / (grown + 2.0)).apply("copysign", x)


def log(x: Value) -> Value:
    subnormal, root_half = x < 2.0**-1022, _bits(math.sqrt(0.5))
    bits = x.unless(subnormal, x * 2.0**54).view("u8") + (_bits(1.0) - root_half)
    exponent = ((bits >> _MANTISSA_BITS) | _bits(2.0**52)).view("f8") - (2.0**52 + _BIAS)
    exponent = exponent.unless(subnormal, exponent - 54.0)
    f = ((bits & (2**_MANTISSA_BITS - 1)) + root_half).view("f8") - 1.0
    # log(1 + f) = 2 artanh(s), arranged so that the exact f leads and the rounded s only corrects it.
    s = f / (f + 2.0)
    z, half_square = s * s, f * f * 0.5
    series = z.apply("fmuladd", _polynomial(z, [2 / (2 * k + 1) for k in range(1, 11)]), half_square)
    correction = half_square - s.apply("fmuladd", series, exponent * _LN2[1])
    result = exponent.apply("fmuladd", _LN2[0], f - correction)
    special = x.unless(x < 0.0, math.nan).unless(x.equals(0.0), -math.inf)
    return special.unless((x > 0.0) & (x < math.inf), result)


def log1p(x: Value) -> Value:
    u = x + 1.0
    rounded = log(u)
    corrected = rounded + (x - (u - 1.0)) / u
    return rounded.unless(abs(rounded) < math.inf, corrected).unless(x.equals(0.0), x)


def _sine(x: Value, quarter_turns: int, name: str) -> Value:
    n, r = _reduce(x, _HALF_PI)
    n, z = n + quarter_turns, r * r
    odd = _polynomial(z, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)])
    even = _polynomial(z, [(-1) ** k / math.factorial(2 * k) for k in range(9)])
    sine = (r * z).apply("fmuladd", odd, r).unless(x.equals(0.0), x)
    result = (even.unless((n & 1).equals(0), sine).view("i8") ^ ((n & 2) << 62)).view("f8")
    return result.apply("library_where", abs(x) > _LARGEST_REDUCED_ANGLE, x, detail=name)


VECTORISED: dict[str, Callable[[Value], Value]] = {
    "exp": exp,
    "expm1": expm1,
    "tanh": tanh,
    "log": log,
    "log1p": log1p,
    "sin": lambda x: _sine(x, 0, "sin"),
    "cos": lambda x: _sine(x, 1, "cos"),
}
