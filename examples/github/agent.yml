# Gives an agent a task from the Actions tab, and opens a draft pull request if its work passes.
#
# Copy it to .github/workflows/. Set the secret ANTHROPIC_API_KEY, and the variable TURN_DRIVER to
# what `pip install` should take, such as this project's git URL with a commit. In the repository's
# settings, allow Actions to create pull requests.

name: Agent

on:
  workflow_dispatch:
    inputs:
      task:
        description: What the agent is to do
        required: true

permissions:
  contents: write
  pull-requests: write

jobs:
  task:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      BRANCH: agent/${{ github.run_id }}-${{ github.run_attempt }}
      # Through a variable, so that the text never becomes part of a script.
      TASK: ${{ inputs.task }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false # or the agent could read the token

      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"

      - name: Install
        env:
          SOURCE: ${{ vars.TURN_DRIVER }}
        run: |
          sudo apt-get update
          sudo apt-get install -y bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # on a runner that is thrown away
          pip install "$SOURCE" pytest
          turn-driver install claude --yes

      - name: Run the task
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: >
          turn-driver task --check "pytest -q" --branch "$BRANCH"
          --max-cost-usd 10 --max-time-s 4500 --run-dir "$RUNNER_TEMP/run" -- "$TASK"

      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: turn-driver publish "$RUNNER_TEMP/run"

      - name: Post the report
        if: ${{ !cancelled() }}
        run: turn-driver report "$RUNNER_TEMP/run" --format md -o "$GITHUB_STEP_SUMMARY"
