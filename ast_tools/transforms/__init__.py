"""Rewrites of the loop IR, one a file."""
