"""Elementary functions without branches or tables, so that loops over them vectorise.

Each reduces its argument exactly, and sums a Taylor series until the next term is below a tenth of an ulp.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from diface_tape.executors.native.expressions import Kind, Value

_LARGEST_REDUCED_ANGLE = 2.0**20


def _split(number: Fraction, count: int, n_bits: int) -> list[float]:
    """Floats that add up to the number. All but the last are short, so their small multiples are exact."""
    if count == 1:
        return [float(number)]
    unit = Fraction(2) ** (math.frexp(number)[1] - n_bits)
    head = number // unit * unit
    return [float(head), *_split(number - head, count - 1, n_bits)]


class _Format(NamedTuple):
    integer: Kind
    mantissa_bits: int
    bias: int
    ln2: list[float]
    exp_range: tuple[float, float]
    """Beyond it, exp is zero or infinite."""
    exp_degree: int
    log_terms: int

    def bits(self, number: float) -> int:
        return int(np.array(number, "f" + self.integer[1]).view(self.integer))


_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254")
_HALF_PI = _split(Fraction("1.570796326794896619231321691639751442098584699687552910"), 4, 32)
_FORMATS = {
    "f8": _Format("i8", 52, 1023, _split(_LN2, 2, 32), (-746.0, 710.0), 13, 10),
    "f4": _Format("i4", 23, 127, _split(_LN2, 2, 16), (-105.0, 89.0), 8, 4),
}


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.apply("fmuladd", x, coefficient)
    return total


def _reduce(x: Value, period: Sequence[float]) -> tuple[Value, Value]:
    """The integer n and the small r in ``x = n * sum(period) + r``."""
    form = _FORMATS[x.kind]
    # Adding this rounds a number to an integer, which the low bits of the sum then hold.
    rounder = 1.5 * 2.0**form.mantissa_bits
    shifted = x.apply("fmuladd", 1 / sum(period), rounder)
    count = shifted - rounder
    for part in period:
        x = count.apply("fmuladd", -part, x)
    return shifted.view(form.integer) - form.bits(rounder), x


def _power_of_two(n: Value) -> Value:
    kind = "f" + n.kind[1]
    return ((n + _FORMATS[kind].bias) << _FORMATS[kind].mantissa_bits).view(kind)


def _exponential_parts(x: Value, lowest: float) -> tuple[Value, Value]:
    """n and q in ``exp(x) = 2**n * (1 + q)``."""
    form = _FORMATS[x.kind]
    x, highest = x.unless(x < lowest, lowest), form.exp_range[1]
    n, r = _reduce(x.unless(x > highest, highest), form.ln2)
    series = _polynomial(r, [1 / math.factorial(k) for k in range(2, form.exp_degree + 1)])
    return n, (r * r).apply("fmuladd", series, r)


def exp(x: Value) -> Value:
    n, q = _exponential_parts(x, _FORMATS[x.kind].exp_range[0])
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
    form = _FORMATS[x.kind]
    width, unit = form.mantissa_bits, 2.0**form.mantissa_bits
    subnormal, root_half = x < 2.0 ** (1 - form.bias), form.bits(math.sqrt(0.5))
    bits = x.unless(subnormal, x * unit).view("u" + x.kind[1]) + (form.bits(1.0) - root_half)
    exponent = ((bits >> width) | form.bits(unit)).view(x.kind) - (unit + form.bias)
    exponent = exponent.unless(subnormal, exponent - width)
    f = ((bits & (2**width - 1)) + root_half).view(x.kind) - 1.0
    # log(1 + f) = 2 artanh(s), arranged so that the exact f leads and the rounded s only corrects it.
    s = f / (f + 2.0)
    z, half_square = s * s, f * f * 0.5
    odd = _polynomial(z, [2 / (2 * k + 3) for k in range(form.log_terms)])
    series = z.apply("fmuladd", odd, half_square)
    correction = half_square - s.apply("fmuladd", series, exponent * form.ln2[1])
    result = exponent.apply("fmuladd", form.ln2[0], f - correction)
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
    "sin": lambda x: _sine(x.cast("f8"), 0, "sin").cast(x.kind),
    "cos": lambda x: _sine(x.cast("f8"), 1, "cos").cast(x.kind),
}
