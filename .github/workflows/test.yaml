name: Test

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
  test:
    runs-on: ubuntu-latest
    # .ci/run installs Debian's Chromium and Firefox, which Ubuntu has only as snaps.
    container:
      image: python:3.14-bookworm
      options: --shm-size=2g
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Install micromamba, for Firefox's driver
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - name: Keep the default model between runs
        uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: siglip2-base-patch16-224

      - name: Install the CPU build of torch
        run: |
          python -m venv .venv
          .venv/bin/pip install --index-url https://download.pytorch.org/whl/cpu torch torchvision

      - name: Dry run
        run: make run ARGS=--dry-run

      - name: Lint, types and tests
        run: .ci/run
