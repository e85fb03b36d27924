"""The cycle model estimates how long a nest would take under a schedule, to rank candidates.

The operation count in `analysis/cost` ignores both the machine and the schedule, and gives an
expression that guards evaluate at run time. This model gives a number at compile time, from guessed
trip counts (`sizes`), vector widths and cache sizes. `inner_loop` and `body` describe a nest,
`summary` predicts what steps would make of it, and `model` prices the result.
"""
