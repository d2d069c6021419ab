name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  # Root on Debian 12 with Python 3.11, which is where the tests are known to pass.
  sealed:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: python:3.11-bookworm
      # The cluster makes namespaces and mounts, and --init reaps the processes that tests orphan.
      options: --privileged --init
      # buildah cannot keep its overlay layers on the container's own overlay.
      volumes: [/var/tmp]
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.29", "1.34"]
    env:
      CLUSTER: sealed
      KUBE_VERSION: ${{ matrix.kubernetes }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Let root use a checkout that the runner's user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make test

  # What a contributor with Docker and no root gets.
  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      CLUSTER: kind
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Allow user namespaces, which Ubuntu 24.04 forbids
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test
