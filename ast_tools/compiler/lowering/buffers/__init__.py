"""This package lowers `stage`, which keeps part of an array in registers or in a buffer."""
