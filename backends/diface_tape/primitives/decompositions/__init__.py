"""Eigenvalue, singular value, QR and LU decompositions of stacks of matrices."""

from diface_tape.primitives.decompositions.eigen import EIG, EIGH, eig, eigh
from diface_tape.primitives.decompositions.factors import Factor, largest
from diface_tape.primitives.decompositions.singular import PSEUDO_INVERSE, SVD, PseudoInverse, svd
from diface_tape.primitives.decompositions.triangular import LU, QR, ROW_ORDER, lu, qr, row_exchanges

__all__ = [
    "EIG",
    "EIGH",
    "LU",
    "PSEUDO_INVERSE",
    "QR",
    "ROW_ORDER",
    "SVD",
    "Factor",
    "PseudoInverse",
    "eig",
    "eigh",
    "largest",
    "lu",
    "qr",
    "row_exchanges",
    "svd",
]
