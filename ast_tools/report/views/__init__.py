"""The views of a kernel are `source()`, `diff()`, `explain()`, `loops()` and the tile plot."""
