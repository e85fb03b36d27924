"""This module states the compiler's size limits, which keep refusals quick and clear."""

MAX_THREADS = 1024
"""The most tiles or sections in one `run="must"` launch, each of which takes a thread."""

MIN_WORK = 200_000
"""About how many scalar operations make threads profitable. Less stays on the calling thread."""

MAX_UNROLLED_STATEMENTS = 2048
"""The most statements that unrolling may produce from one loop."""

MAX_INLINED_STATEMENTS = 32
"""The largest helper that is inlined. A larger one stays a call, and is not refused."""

MAX_FLATTENED_NODES = 12_000
"""The most operands and operations in one iteration, once all its helpers are inlined."""

MAX_PRIVATE_ELEMENTS = 1 << 17
"""The most elements in an array of a flattened iteration. Each lane has a copy of it."""

MAX_EXPRESSION_DEPTH = 200
"""The deepest expression. A sum of n terms is n deep."""

MAX_NESTING = 12
"""The most loops inside one another. Python allows 20, and rewrites add their own."""

MAX_HELPER_LINES = 80
"""The longest helper that `njit` reads. A longer one is a call whose effects are not known."""

MAX_CALL_DEPTH = 12
"""The most levels of helpers that `njit` reads below a function."""

MAX_CALL_TREE_LINES = 1000
"""The most lines that `njit` reads for one call, counting a helper again at each call of it."""

MAX_LANES = 256
"""The most SIMD lanes in one vector."""

MAX_ACCESSES = 20_000
"""The most array accesses in one nest, counting those of its helpers at each call."""

MAX_DEPENDENCE_QUERIES = 10_000
"""The most queries that the dependence analysis of one nest puts to the integer solver."""

MAX_SOLVER_STEPS = 3_000_000
"""The most elementary operations that the integer solver spends on one query."""

MAX_EXPANDED_STATEMENTS = 20_000
"""The most statements that `loop_unroll()` may produce in one definition of plain Python."""
