"""Array code, as the loops that Numba would run for it."""
