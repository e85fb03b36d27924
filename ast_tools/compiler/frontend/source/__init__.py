"""This package finds a function's source, and proves that it is the code that was imported."""
