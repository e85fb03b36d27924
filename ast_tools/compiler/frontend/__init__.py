"""The frontend captures a function's source, parses it into the loop IR, and types it."""
