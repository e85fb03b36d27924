"""This package lowers `unroll_by`, by loop unrolling or unroll-and-jam."""
