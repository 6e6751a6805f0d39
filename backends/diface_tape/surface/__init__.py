"""NumPy, SciPy and ``math`` as f calls them, written in terms of the primitives.

A rule takes what its function takes. It turns operands into terms with `term`, applies primitives and
hands the result back through `wrap`; or it simply calls other NumPy functions on recorded values.
"""

import importlib
import pkgutil

from diface_tape.record.rules import covers_later

for _module in pkgutil.iter_modules(__path__):
    # Rules for another package, such as those in for_scipy_stats, wait until the user has imported it.
    if _module.name.startswith("for_"):
        covers_later(_module.name.removeprefix("for_").replace("_", "."), f"{__name__}.{_module.name}")
    else:
        importlib.import_module(f"{__name__}.{_module.name}")
