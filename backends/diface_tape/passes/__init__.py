"""Passes over a tape: differentiation, batching, masking and simplification."""
