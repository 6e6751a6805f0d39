"""The rules for ``scipy.interpolate``, which ``for_scipy_interpolate`` loads."""
