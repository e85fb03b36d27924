"""Expanding the marks that steps leave: threads, lanes, words, copies and buffers."""
