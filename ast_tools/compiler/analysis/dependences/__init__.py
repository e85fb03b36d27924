"""This package is dependence analysis: it finds iterations that touch the same memory."""
