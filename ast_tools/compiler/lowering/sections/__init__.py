"""This package checks that sections are independent, and lowers them to fork-join calls."""
