"""This module reads the switches that environment variables set."""

import os

VERIFYING = bool(os.environ.get("AST_TOOLS_VERIFY"))
"""Whether the compiler checks its IR, and compiled code checks what the compiler has proved."""
