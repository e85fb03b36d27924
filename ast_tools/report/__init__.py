"""Reports tell a user about a kernel: `views` shows its rewrite, and `measure` times it."""
