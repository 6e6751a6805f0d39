"""The recorder runs a copy of f's bytecode, which must mean what the original does."""

import collections
import concurrent.futures
import contextlib
import copy
import dataclasses
import enum
import fractions
import functools
import heapq
import itertools
import json
import math
import operator
import traceback
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import scipy.optimize

import diface as di
from support import assert_close, directional

X = np.array([0.7, 1.3, 0.4])
CALLS = 0
FUNCTIONS = []


def case(f):
    FUNCTIONS.append(f)
    return f


class Vector:
    def __init__(self, *parts):
        self.data = np.array(parts, dtype=float)

    def __add__(self, other):
        return Vector(*np.asarray(self.data + other.data, float))

    def __rmul__(self, factor):
        return Vector(*(float(factor) * part for part in self.data))

    def __getitem__(self, i):
        return math.sin(self.data[i])

    def __iter__(self):
        return (math.cos(part) for part in self.data)

    def __abs__(self):
        return math.sqrt(self.data @ self.data)

    def __lt__(self, other):
        return math.fabs(self.data[0]) < math.fabs(other.data[0])

    @property
    def length(self):
        return math.sqrt(sum(part**2 for part in self.data))

    @functools.cached_property
    def angle(self):
        return math.atan2(self.data[0], self.data[1])

    @classmethod
    def twice(cls, part):
        return cls(part, math.exp(part))


class Scaled(Vector):
    def __init__(self, *parts):
        super().__init__(*(math.tanh(part) for part in parts))

    def __call__(self, t):
        return super().length * math.exp(t)


@case
def classes(x):
    v = x[0] * Vector(x[1], 2.0) + Scaled.twice(x[2])
    return v.length + v[1] + Scaled(*x)(x[0])


@case
def special_methods(x):
    a, b = Vector(x[0], x[1]), Vector(x[2], 1.0)
    first, second = a
    return first * second + abs(a) + a.angle + (x[0] if a < b else x[1])


@case
def definitions_inside(x):
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return 2 * function(*args, **kwargs)

        return wrapper

    @doubled
    @doubled
    def wave(t, *, phase=x[1]):
        return math.sin(t + phase)

    @dataclasses.dataclass(frozen=True)
    class Point:
        u: float

        def __post_init__(self):
            object.__setattr__(self, "v", math.exp(self.u))

    class Kind(enum.Enum):
        ONE = 1

    def make():
        return lambda: math.cos(x[2])

    return wave(x[0]) + wave(**{"t": x[2], "phase": 0.0}) + Point(x[0]).v * Kind(1).value + make()()


@case
def generators(x):
    def pairs():
        yield from zip(x[:-1], x[1:], strict=True)  # noqa: RUF007
        yield (yield math.exp(x[0]), 1.0) or x[2], 2.0

    table = {i: math.sin(a) * b for i, (a, b) in enumerate(pairs())}
    head, *tail = [math.log(1 + v * v) for v in table.values() if v]
    return head * sum(tail)


@case
def control_flow(x):
    total, k = 0.0, 0
    while True:
        try:
            with contextlib.suppress(ZeroDivisionError), np.errstate(all="ignore"):
                total += math.exp(x[k]) * (1 / k)
        except IndexError as error:
            assert "bounds" in str(error), error
            break
        else:
            continue
        finally:
            k += 1
    match {"value": total, "rest": [1, x[0]]}:
        case {"value": value, "rest": [1, last]} if (scaled := math.sin(value)) < 2:
            return scaled * last


@case
def higher_order(x):
    steps = {"a": [math.sin, functools.partial(math.pow, 2.0)]}
    folded = functools.reduce(lambda t, step: step(t), steps["a"], x[0])
    ordered = sorted(map(float, x), key=lambda t: math.cos(t))
    return folded + functools.reduce(operator.mul, ordered[:2]) + max(x, key=math.sin)


@case
def imports_and_state(x):
    global CALLS
    from math import exp

    import numpy

    CALLS += 1
    total = 0.0

    def add(t):
        nonlocal total
        total += exp(t)

    for t in numpy.asarray([x[0], x[1]], dtype=float):
        add(t)
    return total + len(f"{total:.2f} {x!r} {locals()['t']}" + "%g" % total) * 0 + eval("x[2]")  # noqa: UP031


@functools.singledispatch
def by_type(value):
    return 0.0


by_type.register(np.ndarray, lambda value: value @ value)
by_type.register(float, lambda value: value**3)


@case
def dispatch_on_types(x):
    match x, float(x[0]):
        case np.ndarray(ndim=1), int(t) | float(t):
            return by_type(x) + by_type(x[1]) + t * ((float(x[0]) > 0) is True)
    return x[0]


class Counted(type):
    def __call__(cls, *args):
        return super().__call__(*args)


class Growth(metaclass=Counted):
    def __init__(self, rate):
        self.rate = math.exp(rate)

    @functools.cache  # noqa: B019
    def after(self, steps):
        return math.pow(self.rate, steps)


@case
def caches_and_metaclasses(x):
    @functools.cache
    def ways(n):
        return math.sin(x[n]) if n < 2 else ways(n - 1) * ways(n - 2) + 1

    return ways(5) + Growth(x[2]).after(2)


@case
def the_standard_library(x):
    window, buffer = collections.deque(x, maxlen=2), np.zeros(3)
    buffer += x
    rising = itertools.takewhile(lambda t: math.cos(t) > 0.5, x)
    largest = heapq.nlargest(1, x, key=math.sin)[0] * fractions.Fraction(1, 3)
    return np.mean(window) + sum(rising) + largest + np.ndarray.dot(X, copy.copy(buffer))


@case
def formulas_and_reports(x):
    report = json.dumps({"loss": float(x[0]), "x": x.tolist()}) + np.array2string(x) + repr(x[1])
    assert report == '{"loss": %r, "x": %r}%s%r' % (float(x[0]), x.tolist(), x, x[1])  # noqa: UP031
    return eval("math.exp(x[0]) * np.array([x[1], 1]).sum()") * float("2.5")


@case
def pools(x):
    out = np.zeros(3)

    def fill(i):
        out[i] = math.sin(x[i])

    with ThreadPoolExecutor(2) as pool:
        concurrent.futures.wait([pool.submit(fill, i) for i in range(3)])
        return out @ list(pool.map(math.exp, x))


@numba.njit
def jitted(x, out):
    for i in numba.prange(len(x)):
        out[i] = math.sin(x[i]) * x[i - 1]
    return out


def test_a_function_that_numba_compiles_is_followed():
    got = di.gradient(lambda x: jitted(x, np.empty(3))[1], X, backend="tape")
    assert_close(got, [math.sin(X[1]), math.cos(X[1]) * X[0], 0])


@case
def library_code_on_constants(x):
    fit = scipy.optimize.minimize(lambda p: (p[0] - 2) ** 2 + p[1] ** 2, [0.0, 1.0], method="Nelder-Mead")
    return fit.x[0] * x[0] + scipy.optimize.brentq(lambda t: t * t - 2, 0, 2) * x[1]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_it_keeps_its_meaning(f):
    value, gradient = di.value_and_gradient(f, X, backend="tape")
    assert_close(value, f(X))
    assert_close(gradient, [directional(f, X, v) for v in np.eye(3)], 1e-7)


def test_a_write_to_a_global_arrives():
    before = CALLS
    di.gradient(imports_and_state, X, backend="tape")
    assert before + 1 == CALLS


def test_long_jumps_and_no_source():
    body = "".join(f"        total = total + math.sin(x[{k % 3}]) * {k}.5\n" for k in range(400))
    namespace = {"math": math}
    exec(f"def f(x):\n    total = 0\n    for _ in range(2):\n{body}    return total", namespace)
    want = [2 * math.cos(X[i]) * sum(k + 0.5 for k in range(i, 400, 3)) for i in range(3)]
    assert_close(di.gradient(namespace["f"], X, backend="tape"), want)


def test_a_traceback_shows_the_users_line():
    def f(x):
        y = math.sin(x[0])
        return {}["missing"] + y

    with pytest.raises(KeyError) as caught:
        di.gradient(f, X, backend="tape")
    assert 'return {}["missing"] + y' in "".join(traceback.format_tb(caught.tb))
