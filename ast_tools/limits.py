"""Stated limits. Past one of these, the refusal is quick and clear."""

MAX_THREADS = 1024
"""The most tiles or sections in one `run="must"` launch, each of which takes a thread."""
