name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.11
            3.13
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo snap install blender --classic
      - run: .ci/run
      - run: .venv/bin/python tools/build_extension.py
      - uses: actions/upload-artifact@v4
        with:
          name: extension
          path: dist/*.zip

  # This job has not run yet. Tests that need Linux, or the Blender program, skip themselves.
  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-2025, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m pip install uv
      - run: uv pip install --system --editable . --group dev
      - run: transnormal2 doctor
      - run: python -m pytest

  # bpy has no wheels for these versions.
  newer-python:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.14", "3.15"]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install uv
      - run: uv pip install --system --torch-backend=cpu --editable '.[flux,studies]' --group test
      - run: python -m pytest tests/core tests/planning
