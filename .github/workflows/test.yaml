name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    # The runner has a Docker engine, so the end-to-end tests make their cluster with kind.
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.29", "1.34"]
    env:
      KUBE_VERSION: ${{ matrix.kubernetes }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: make test
