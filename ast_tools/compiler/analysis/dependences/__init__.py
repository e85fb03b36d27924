"""Which iterations touch the same memory, and so must keep their order."""
