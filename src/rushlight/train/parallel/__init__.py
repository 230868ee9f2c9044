"""Data-parallel training on MPI. Nothing here loads MPI unless a launcher started several processes."""
