"""Layers, one file for each family. `rushlight.nn` exports them."""
