"""Solvers that are differentiated by the implicit function theorem."""

from diface._implicit.public import argmin, fixed_point, root

__all__ = ["argmin", "fixed_point", "root"]
