"""Flattening rewrites a loop's body in terms of real numbers and array elements alone.

for i in range(n):                      for i in range(n):
    v = np.empty(2)                         v_0 = 2 * a[i, 0]
    scale(a[i], v)              ->          v_1 = 2 * a[i, 1]
    out[i], _ = turn(v)                     out[i] = v_0 * c - v_1 * s

It is one partial evaluation, which inlines helpers, splits tuples and complex numbers, forwards
views to their arrays, propagates constants, and unrolls the loops that index something small.
The evaluator is built in layers, each of which extends the one before: `builder`, `arrays`,
`variables`, `expressions`, `calls` and `statements`. `cleanup` then does scalar replacement and
removes dead code. `loops.flatten_body` is the entry point.
"""
