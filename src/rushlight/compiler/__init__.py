"""From a graph to a plan: kernels, grouped into tasks for the threads, over buffers laid out in one arena.

The compiler knows no instruction set. A back end describes the machine and supplies the rules for products.
"""
