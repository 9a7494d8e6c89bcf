"""Compiled kernels. They run graphs, and know no loss by name."""
