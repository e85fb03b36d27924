"""Questions about the loop IR. Nothing here rewrites it."""
