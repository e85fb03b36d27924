"""Which elements some statements touch."""
