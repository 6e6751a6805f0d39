"""Third-party backends: by object, by name and by entry point, with only one kind of product."""

from dataclasses import dataclass

import numpy as np
import pytest

import diface as di
from support import assert_close

X = np.array([0.5, 2.0])


@dataclass(frozen=True)
class ComplexStep(di.Backend):
    def forward(self, f, xs):
        def push(tangents):
            return [y.imag * 1e30 for y in f([x + 1e-30j * t for x, t in zip(xs, tangents)])[0]]

        return f(xs), push


def cubes(x):
    return np.sum(x**3)


def test_forward_products_alone_give_reverse_operators():
    assert_close(di.gradient(cubes, X, backend=ComplexStep()), 3 * X**2)
    assert_close(di.pullback(np.cumsum, X, cotangent=[1, 10], backend=ComplexStep()), [11, 10])


def test_a_registered_name():
    di.register_backend("complex_step", ComplexStep)
    assert_close(di.prepare_gradient(cubes, X, backend="complex_step")(2 * X), 12 * X**2)
    with pytest.raises(ValueError, match="cannot name"):
        di.register_backend("tape", ComplexStep)


def test_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "plug.py").write_text("import diface\ndef make(): return diface.Tape(mode='forward')\n")
    metadata = tmp_path / "plug-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: plug\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[diface.backends]\nplugged = plug:make\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert di.prepare_gradient(cubes, X, backend="plugged").info.mode == "forward"


def test_a_backend_without_products_is_named():
    class Idle(di.Backend):
        pass

    with pytest.raises(di.NoRuleError, match="Idle supplies neither"):
        di.gradient(cubes, X, backend=Idle())
