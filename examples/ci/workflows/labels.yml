# Copy to .github/workflows/. Needs no key, so it also runs on pull requests from forks.
name: search-labels
on: pull_request
permissions:
  contents: read
env:
  AGENT_SEEK_EVAL_STRICT: "1"
jobs:
  evaluate:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements.txt
      - name: Test against the baseline
        run: >-
          pytest --suite search --agentseek-profile labels
          --agentseek-baseline baselines/labels/search --agentseek-out run
      - name: Summarise
        if: ${{ !cancelled() }}
        run: pytest-agentseek compare baselines/labels/search run/search --markdown >> "$GITHUB_STEP_SUMMARY"
