"""How what a loop carries can be split, and put together again."""
