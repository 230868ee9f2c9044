"""The value graph: immutable nodes, the primitives that make them, and their derivatives."""
