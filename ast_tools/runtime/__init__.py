"""What emitted code calls. Each name works in CPython and under Numba."""
