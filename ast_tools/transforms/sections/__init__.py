"""The `parallel_sections` step: which statements and expressions run side by side.

`step` finds the groups and marks them, asking `discovery`, `independence` and `survey`.
`joining` turns the marks into functions and launches, once every other rewrite is done.
"""

from ast_tools.transforms.sections.step import ParallelSections

__all__ = ["ParallelSections"]
