"""Writing out the copies of an unrolled or jammed loop."""
