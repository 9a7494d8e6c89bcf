"""Races xploss against its peers. Run ``python -m benchmarks --help`` in the checkout."""
