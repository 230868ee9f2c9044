"""Flags that scripts set for cuDNN. As in any run without a GPU, they affect nothing."""

enabled = True
benchmark = False
deterministic = False


def is_available() -> bool:
    return False
