"""`install` and `run` reach programs that have not been edited. They do not import Numba."""
