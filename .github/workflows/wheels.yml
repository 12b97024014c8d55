# Builds the wheels, and tests each outside the checkout. This workflow has never been run.
name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"

      - name: Install nvcc and a software Vulkan driver
        if: runner.os == 'Linux'
        run: |
          micromamba create --yes --prefix "$RUNNER_TEMP/cuda" -c conda-forge \
            cuda-version=13.0 cuda-nvcc cuda-cudart-static cuda-driver-dev libcublas-dev libcusolver-dev
          echo "CUDACXX=$RUNNER_TEMP/cuda/bin/nvcc" >> "$GITHUB_ENV"
          sudo apt-get update
          sudo apt-get install --yes mesa-vulkan-drivers
      - name: Install MoltenVK
        if: runner.os == 'macOS'
        run: brew install molten-vk

      - run: make wheel

      - name: Test the wheel
        working-directory: ${{ runner.temp }}
        run: |
          python -m pip install "$GITHUB_WORKSPACE"/dist/*.whl
          gunwale devices
          gunwale parity --device cpu
          python -c "import gunwale; assert gunwale.cdist([[0.0, 0]], [[3.0, 4]]) == 5"
          if gunwale devices | grep -q vulkan:0; then
            gunwale parity --device vulkan --dtype float32
          fi

      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl
