"""Dealing tiles out to threads, and merging their partial results."""
