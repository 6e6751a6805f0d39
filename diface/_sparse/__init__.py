"""Sparse Jacobians and Hessians: pattern -> colouring -> compressed products -> matrix."""

from diface._sparse.backend import Sparse
from diface._sparse.detection import hessian_sparsity, jacobian_sparsity
from diface._sparse.picture import plot_sparsity

__all__ = ["Sparse", "hessian_sparsity", "jacobian_sparsity", "plot_sparsity"]
