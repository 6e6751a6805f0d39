"""``python -m diface``: the backends, versions and devices that are found here."""

import importlib.metadata
import platform

import diface
from diface._core.registry import backend_names, load

_PACKAGES = ("numpy", "scipy", "jax", "jaxlib", "equinox", "llvmlite", "numba", "torch")


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _availability(name: str) -> str:
    try:
        load(name)
    except (diface.DifaceError, ImportError) as error:
        return f"unavailable: {str(error).splitlines()[0]}"
    return "available"


def _devices(backends: dict[str, str]) -> dict[str, str]:
    found = {}
    if backends["jax"] == "available":
        import jax

        found["jax"] = ", ".join(f"{d.platform}:{d.id} ({d.device_kind})" for d in jax.devices())
    if backends["torch"] == "available":
        import torch

        gpus = [f"cuda:{i} ({torch.cuda.get_device_name(i)})" for i in range(torch.cuda.device_count())]
        found["torch"] = ", ".join(["cpu", *gpus])
    return found


def main() -> None:
    backends = {name: _availability(name) for name in backend_names()}
    versions = {"python": platform.python_version(), **{name: _version(name) for name in _PACKAGES}}
    print(f"diface {diface.__version__}")
    for title, rows in {"backends": backends, "versions": versions, "devices": _devices(backends)}.items():
        print(f"\n{title}")
        for name, text in rows.items():
            print(f"  {name:<13}{text}")


if __name__ == "__main__":
    main()
