"""Comparing a kernel with the untransformed function, for answers and for speed."""
