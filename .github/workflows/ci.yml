name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  nox:
    name: ${{ matrix.session }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        session: [lint, types, docs, package, numpy, torch, jax, parity, lowest]
        python: ["3.11"]
        include:
          # `numpy` and `jax` are already what `pythons` runs on the oldest.
          - session: pythons-3.15
            python: "3.15"
    env:
      # The runners have no GPU, and PyPI's torch comes with gigabytes of CUDA libraries.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install nox
      - run: nox --session "$SESSION"
        env:
          SESSION: ${{ matrix.session }}
      - if: matrix.session == 'docs'
        uses: actions/upload-artifact@v4
        with:
          name: docs
          path: build/docs
          if-no-files-found: error
