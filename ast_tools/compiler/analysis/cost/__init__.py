"""The operation count: how much work a block does, whatever the machine.

The count sizes tiles and sets cutoffs, and those decide how float sums are grouped. So it must not
depend on the machine, which is why it is kept apart from the scheduler's model of cycles in
`schedule/cost`. `work.py` prices nodes and loops, and `interprocedural.py` applies the same prices
inside the helpers that a block calls.
"""
