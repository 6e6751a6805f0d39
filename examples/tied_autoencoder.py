"""Train an autoencoder whose decoder is its encoder, transposed. The two stay one array throughout."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import diface as di


class Autoencoder(eqx.Module):
    encoder: jax.Array
    decoder: jax.Array
    bias: jax.Array

    def __call__(self, x):
        return self.decoder @ jnp.tanh(self.encoder @ x + self.bias)


def loss(model, data):
    return jnp.mean((jax.vmap(model)(data) - data) ** 2)


# Points near a plane in eight dimensions, which two hidden units can describe.
rng = np.random.default_rng(0)
points = 0.1 * rng.normal(size=(256, 2)) @ rng.normal(size=(2, 8)) + 0.005 * rng.normal(size=(256, 8))
data = jnp.asarray(points, jnp.float32)

weights = 0.1 * jax.random.normal(jax.random.key(0), (2, 8))
model = di.tie(Autoencoder(encoder=weights, decoder=di.Transposed(weights), bias=jnp.zeros(2)))
optimiser = optax.adam(0.02)


@jax.jit
def step(model, state, data):
    value, gradient = di.value_and_gradient(loss, model, data)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(model, updates), state, value


state, first = optimiser.init(model), loss(model.tree, data)
for count in range(301):
    model, state, value = step(model, state, data)
    if count % 50 == 0:
        print(f"step {count:>3}   loss {value:.2e}")

assert value < first / 50
assert jnp.array_equal(model.tree.decoder, model.tree.encoder.T)
print(f"{di.ravel(model)[0].size} parameters; untied, there would be {di.ravel(model.tree)[0].size}")
