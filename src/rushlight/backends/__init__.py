"""Back ends turn a plan into machine code and run it."""
