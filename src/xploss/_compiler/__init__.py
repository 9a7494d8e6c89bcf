"""Records a definition as a graph, differentiates it, and prepares it for the kernels."""
