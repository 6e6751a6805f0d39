"""A parameter may reach a solver's f in any way. Each function here returns the square root of p."""

import argparse
import collections
import functools
import sys
import types

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.sparse.linalg

import diface as di
from support import assert_close

TARGET = None
WAYS = []


def way(function):
    WAYS.append(function)
    return function


def square_root_of(read):
    return di.root(lambda x: x**2 - read(), 1.0)


class Reader:
    target = None

    @property
    def from_a_global(self):
        return TARGET


@way
def a_global_that_a_property_reads(p):
    global TARGET
    TARGET, reader = p, Reader()
    x = square_root_of(lambda: reader.from_a_global)
    TARGET = None
    return x


@way
def a_module_attribute(p):
    module = sys.modules[__name__]
    module.TARGET = p
    x = square_root_of(lambda: module.TARGET)
    module.TARGET = None
    return x


@way
def a_class_attribute(p):
    Reader.target, reader = p, Reader()
    x = square_root_of(lambda: reader.target)
    Reader.target = None
    return x


@way
def a_plain_class_attribute_that_changes_later(p):
    Reader.target = 1.0
    x = square_root_of(lambda: Reader.target * p)
    Reader.target = 5.0
    return x


@way
def a_class_made_inside(p):
    class Local:
        __slots__ = ()

        def __call__(self, x):
            return x**2 - p

    return di.root(Local(), 1.0)


@way
def a_function_attribute(p):
    def f(x):
        return x**2 - f.target

    f.target = p
    return di.root(f, 1.0)


@way
def a_default_and_a_partial(p):
    return di.root(functools.partial(lambda x, a, b=p: 2 * x**2 - a - b, a=p), 1.0)


@way
def the_standard_library(p):
    get, names = {"p": p}.get, argparse.Namespace(p=p)
    chain, proxy = collections.ChainMap({"p": p}), types.MappingProxyType({"p": p})
    return square_root_of(lambda: (get("p") + names.p + chain["p"] + proxy["p"]) / 4)


@way
def a_polynomial(p):
    return di.root(np.polynomial.Polynomial([-p, 0, 1]), 1.0)


@way
def a_view_of_an_array_that_was_written(p):
    array = np.zeros(3)
    view = array[1:]
    array[1] = p
    return square_root_of(lambda: view[0])


@way
def a_table_and_a_structured_array(p):
    series, records = pd.Series([p], index=["p"]), np.zeros(1, [("p", float)])
    records["p"] = p
    return square_root_of(lambda: (series["p"] + records["p"][0]) / 2)


@way
def sparse_matrices(p):
    by_entry, by_row = scipy.sparse.lil_array((1, 1)), scipy.sparse.eye_array(1, format="csr") * p
    by_entry[0, 0] = p
    return square_root_of(lambda: (by_entry @ np.ones(1) + by_row @ np.ones(1))[0] / 2)


@pytest.mark.parametrize("f", WAYS)
def test_a_parameter_is_found(f):
    assert_close(di.value_derivative_and_second_derivative(f, 4.0, backend="tape"), (2, 1 / 4, -1 / 32))
    assert_close(di.prepare_derivative(f, 4.0, backend=di.Tape(compile="numpy"))(9.0), 1 / 6)


def test_a_tracer_is_found_inside_a_transformed_function():
    assert_close(
        jax.grad(lambda p: di.root(jax.jit(jax.grad(lambda x: x**3 / 3 - p * x)), 1.0))(4.0), 0.25, 1e-6
    )


def test_a_parameter_that_cannot_be_taken_out_is_an_error():
    def f(p):
        lu = scipy.sparse.linalg.splu(scipy.sparse.eye_array(1, format="csc") * p)
        return square_root_of(lambda: lu.solve(np.ones(1))[0])

    with pytest.raises(di.NoRuleError, match="would lose its derivative"):
        di.derivative(f, 4.0, backend="tape")
