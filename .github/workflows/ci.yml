name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Install what needs root
        run: |
          sudo apt-get update
          sudo apt-get install -y bubblewrap dbus gnome-keyring
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # on a runner that is thrown away

      - run: .ci/run
