"""Models and tensors to and from other libraries. Each part imports its library only when it is used."""
