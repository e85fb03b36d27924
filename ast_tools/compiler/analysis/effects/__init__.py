"""This package describes single operations: what they read and write, and if they can raise."""
