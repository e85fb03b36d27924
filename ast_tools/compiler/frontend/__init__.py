"""From a function to the loop IR."""
