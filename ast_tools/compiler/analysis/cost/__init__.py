"""These modules say how much work a block does, whatever the machine.

The operation count sizes tiles and sets cutoffs, and those decide how float sums are grouped, so it
must not change with the machine. `work.py` counts nodes and loops, and `interprocedural.py` counts
inside the helpers that a block calls. `prices.py` has the cycles by which alternatives are ranked.
"""
