"""The rules for ``scipy.linalg``, which ``for_scipy_linalg`` loads."""
