"""The scheduler chooses public steps for each loop nest, on behalf of `optimize` and `njit`.

`series` first fuses or time-tiles each series of sweeps, which decides the `nests`. `optimize.py`
plans each of those on its own, and then applies all the plans. For one nest, `search.py` extends a
`PartialSchedule`, which accepts a step only if applying it succeeds:

1. Patterns are applied wherever they match, unranked: `time_tiling`, `recurrences`,
   `window_filters` and `vector_math`.
2. For each innermost loop, the generators in `triangular`, `register_tiling` and `locality` propose
   lists of steps. `cost/` ranks these without applying them, `code_size` charges the large
   ones for their compile time, and the best legal one wins.
3. `threads` maps the outermost loops that it can to threads.

`plans.py` then guards the schedule against the sizes (`cutoffs`) and `shapes` on which it would
lose, and asks for a trial at run time. Throughout, `exceptions` keeps a loop that may raise in
order, unless a check can free it.

Outside the search, `prange` schedules the loops that the user marked, `alternatives` lists
schedules for `tune` to time, and `remedies` finds what would make a refused step legal.
"""
