"""Scores gradient checkers on planted bugs and on correct functions."""
