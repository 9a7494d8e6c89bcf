"""Scores for judging a fit. Those that are not symmetric take `target` by keyword only."""
