"""What a user can learn about a kernel: `views` shows its rewrite, and `measure` times it."""
