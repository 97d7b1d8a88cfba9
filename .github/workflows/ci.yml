name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Lint and test
        env:
          # torch's CPU build, which is a fifth of the download.
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
        # The tests check faulty kernels on purpose, and those must not annotate the pull request.
        run: env -u GITHUB_ACTIONS .ci/run
