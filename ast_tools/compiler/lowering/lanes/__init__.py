"""Running a loop's iterations in the lanes of a vector."""
