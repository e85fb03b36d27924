"""Integer expressions as affine ones, and what can be proved about their ranges."""
