"""This package is the code generator, which prints the lowered IR as Python source."""
