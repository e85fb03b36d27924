"""This package holds the edits of the IR that the public steps and the lowerings share."""
