"""Finding a function's source, and proving that it is the code that was imported."""
