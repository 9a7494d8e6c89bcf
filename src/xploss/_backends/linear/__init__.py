"""Two ways to run a linear loss: `portable` under autodiff, and `sweep` with its own gradient."""
