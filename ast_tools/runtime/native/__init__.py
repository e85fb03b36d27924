"""The `.ll` files here implement launches, waits and the overlap search in LLVM IR.

`assembly` preprocesses them, `engine` compiles them, and `layout` defines the records that they
share with Python. `launch.ll` is the place to start reading.
"""
