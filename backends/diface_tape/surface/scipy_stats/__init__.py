"""The rules for ``scipy.stats``, which ``for_scipy_stats`` loads."""
