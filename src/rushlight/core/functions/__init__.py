"""The operations on tensors, one family to a file. Each checks its arguments and then records primitives."""
