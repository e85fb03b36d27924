"""The loop transformations behind the public decorators, one in each file."""
