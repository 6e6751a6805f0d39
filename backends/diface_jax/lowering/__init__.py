"""A tape as a JAX function, which JAX then differentiates by its own rules."""

import importlib
import pkgutil

from diface_jax.lowering.evaluate import evaluate

__all__ = ["evaluate"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
