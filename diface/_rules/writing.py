"""A wrapped function that writes into its arguments, as functions that return what it would write."""

import functools
from collections.abc import Callable
from typing import Any

from diface._errors import NoRuleError
from diface._rules.arguments import by_key
from diface._rules.black_box import Rules
from diface._values.leaves import followed

Keys = tuple[int | str, ...]


def _on_copies(fn: Callable[..., Any], keys: Keys, gives_result: bool, /, *args: Any, **kwargs: Any) -> Any:
    """Call fn with copies of the arguments under ``keys``. Return its result, or else those copies."""
    given = {key: a.copy() if key in keys else a for key, a in by_key(args, kwargs).items()}
    result = followed(fn)(*(given[i] for i in range(len(args))), **{key: given[key] for key in kwargs})
    return result if gives_result else [given[key] for key in keys]


def parted(name: str, rules: Rules, keys: Keys) -> tuple[Rules, Rules]:
    """The rules for fn's result, and those for what it leaves in its arguments."""

    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise NoRuleError(
            f"f uses what {name} wrote into an argument, but its rule is only for what it returns.\n"
            "Give the rule to a function that returns that array."
        )

    for_result, for_writes = (functools.partial(_on_copies, rules.fn, keys, gives) for gives in (True, False))
    refusal = refuse if rules.backend is None else None
    return rules._replace(fn=for_result), Rules(for_writes, rules.argnums, refusal, backend=rules.backend)
