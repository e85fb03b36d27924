"""This package models integer expressions as affine forms, and proves facts about their ranges."""
