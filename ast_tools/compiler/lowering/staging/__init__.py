"""Holding part of an array in registers or in a packed buffer."""
