"""What must be the same about two calls for one preparation to serve both."""

from diface._core.call import Call
from diface._values.structure import Branch, Leaf, Structure, difference
from diface.protocol import is_inexact


def signature_of(call: Call, loose: bool = False) -> tuple[Structure, ...]:
    """The structures, less differences that no result depends on; with ``loose``, that no number does."""
    scalars = loose or any(getattr(array, "shape", ()) == () for array in call.arrays[call.n_active :])
    if not scalars:
        return call.structures
    # A Python float differs from a float64 only in giving way to a lower precision.
    inexact = [a for a in call.arrays if hasattr(a, "dtype") and is_inexact(a)]
    if not loose and any(a.dtype not in (float, complex) for a in inexact):
        return call.structures

    def relaxed(node: Structure) -> Structure:
        if isinstance(node, Branch):
            return node._replace(children=tuple(map(relaxed, node.children)))
        if isinstance(node, Leaf) and node.spec.kind in ("python", "scalar") and (loose or not node.active):
            return node._replace(spec=node.spec._replace(kind="numpy" if loose else "scalar"))
        return node

    return tuple(map(relaxed, call.structures))


def signature_difference(before: tuple[Structure, ...], now: tuple[Structure, ...]) -> str:
    if len(before) != len(now):
        return f"the number of arguments was {len(before)}, and is now {len(now)}"
    changed = [
        difference(old, new, f"args[{i}]") for i, (old, new) in enumerate(zip(before, now)) if old != new
    ]
    return changed[0] if changed else "an earlier preparation has been dropped"
