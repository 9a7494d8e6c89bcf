"""The losses, by family. Each is one value formula; the patterns supply everything else."""
