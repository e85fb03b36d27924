"""From the rewritten IR to a callable: emit, compile, cache."""
