"""Backends written as a third party would write them: two minimal ones, and some that are broken."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

import diface as di
from diface.protocol import Compiled


@dataclass(frozen=True)
class OnJax(di.Backend):
    def namespace(self, arrays):
        return jnp

    def run(self, task, arrays):
        with jax.enable_x64(True):
            return task.kernel(task.function, [jnp.asarray(array) for array in arrays])


@dataclass(frozen=True)
class ForwardOnly(OnJax):
    def forward(self, f, xs):
        return f(xs), lambda tangents: jax.jvp(lambda xs: f(xs)[0], [xs], [tangents])[1]


@dataclass(frozen=True)
class ReverseOnly(OnJax):
    def reverse(self, f, xs):
        ys, transpose, aux = jax.vjp(f, xs, has_aux=True)
        return (ys, aux), lambda seeds: [g.conj() for g in transpose([w.conj() for w in seeds])[0]]


@dataclass(frozen=True)
class MissingConjugate(OnJax):
    def reverse(self, f, xs):
        ys, transpose, aux = jax.vjp(f, xs, has_aux=True)
        return (ys, aux), lambda seeds: transpose(seeds)[0]


@dataclass(frozen=True)
class Differences(di.Backend):
    """Sound as it stands. Each of its subclasses has one fault."""

    def forward(self, f, xs):
        return di.FiniteDiff("richardson").forward(f, xs)


@dataclass(frozen=True)
class StalePreparation(Differences):
    def prepare(self, task, arrays):
        results = self.run(task, arrays)
        return Compiled(lambda wanted: lambda *arrays: [np.array(results[i]) for i in wanted])


@dataclass(frozen=True)
class Transposing(Differences):
    def batch(self, linear_map, seeds):
        images = super().batch(linear_map, seeds)
        return [image.T if image.shape == image.T.shape else image for image in images]


@dataclass(frozen=True)
class ChangedInput(Differences):
    def run(self, task, arrays):
        results = super().run(task, arrays)
        arrays[0] *= 1 + 1e-15
        return results


@dataclass(frozen=True)
class SharedBuffer(Differences):
    def prepare(self, task, arrays):
        buffers = [np.array(result) for result in self.run(task, arrays)]

        def execute(arrays, wanted):
            for buffer, result in zip(buffers, self.run(task, list(arrays))):
                buffer[...] = result
            return [buffers[i] for i in wanted]

        return Compiled(lambda wanted: lambda *arrays: execute(arrays, wanted))


@dataclass(frozen=True)
class OneEntryOff(di.Backend):
    """The tape, but 0.1% off in one entry of the last array of its results."""

    entry: int = 0

    name = "off"

    def run(self, task, arrays):
        *others, last = di.Tape().run(task, arrays)
        last = np.array(last)
        last.flat[self.entry] *= 1.001
        return [*others, last]

    def reverse(self, f, xs):
        return di.Tape().reverse(f, xs)
