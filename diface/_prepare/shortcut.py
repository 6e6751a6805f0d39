"""The call path for plain arrays: generated code that checks the arguments without taking them apart."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from diface._core.call import Call
from diface._prepare.variant import Variant
from diface._values.leaves import Spec
from diface._values.structure import Leaf, Static
from diface.protocol import adapter

Shortcut: TypeAlias = Callable[[tuple[Any, ...], Any], Any]
"""Takes the arguments and the seed, and returns the operator's result, or None if they do not fit."""


def no_shortcut(args: tuple[Any, ...], seed: Any) -> None:
    return None


def make_shortcut(
    variant: Variant, call: Call, args: tuple[Any, ...], with_value: bool, hits: list[int]
) -> Shortcut:
    names: dict[str, Any] = {"recording": adapter.get, "unchanged": variant.unchanged, "hits": hits}
    conditions, active, passive = [], {}, []
    for i, (structure, arg) in enumerate(zip(call.structures, args)):
        if isinstance(structure, Static):
            names[f"a{i}_is"] = arg
            conditions.append(f"a{i} is a{i}_is")
        elif isinstance(structure, Leaf) and _is_leaf_itself(arg, structure.spec):
            conditions.append(_fits(f"a{i}", arg, structure.spec, names))
            if structure.active:
                active[i] = f"a{i}"
            else:
                passive.append(f"a{i}")
        else:
            return no_shortcut
    arrays = [active[i] for i in call.positions] + passive
    if variant.seed_structure is not None:
        if not isinstance(variant.seed_structure, Leaf):
            return no_shortcut
        like = call.arrays[0] if call.x_leaves[0].spec.kind == "jax" else np.zeros(0)
        conditions.append(_fits("seed", like, variant.seed_structure.spec._replace(device=None), names))
        arrays.append("seed")
    names["execute"] = variant.executable(with_value)
    names["assemble"] = variant.results.assembler(with_value)
    source = f"""def shortcut(args, seed):
    if len(args) == {len(args)}:
        {"".join(f"a{i}, " for i in range(len(args)))}= args
        if {" and ".join(conditions)} and recording() is None and unchanged():
            results = execute({", ".join(arrays)})
            if results is not None:
                hits[0] += 1
                return assemble(results)
"""
    exec(source, names)
    return names["shortcut"]


def _is_leaf_itself(arg: Any, spec: Spec) -> bool:
    """False where flattening converts the argument, as for a list or an integer."""
    if type(arg) in (float, complex):
        return True
    return (
        (type(arg) is np.ndarray or spec.kind != "numpy")
        and hasattr(arg, "dtype")
        and arg.dtype == spec.dtype
    )


def _fits(name: str, example: Any, spec: Spec, names: dict[str, Any]) -> str:
    names.update({f"{name}_type": type(example), f"{name}_dtype": spec.dtype, f"{name}_device": spec.device})
    condition = f"type({name}) is {name}_type"
    if type(example) not in (float, complex) and not isinstance(example, np.generic):
        condition += f" and {name}.shape == {spec.shape} and {name}.dtype is {name}_dtype"
    if spec.kind == "jax" and spec.device is not None:
        condition += f" and ({name}.sharding is {name}_device or {name}.sharding == {name}_device)"
    return condition
