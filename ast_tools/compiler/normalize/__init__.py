"""Many spellings in, one form out."""
