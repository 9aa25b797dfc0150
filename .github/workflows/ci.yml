name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          # .ci/checks installs from a git URL.
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.15
            3.14
      - run: bash .ci/run
