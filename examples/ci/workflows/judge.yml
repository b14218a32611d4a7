# Copy to .github/workflows/. Pays only for the lists that the pull request changed.
name: search-judge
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
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        # Forks and Dependabot get no secrets, so they replay, and fail if a list has changed.
        run: >-
          pytest --suite search --agentseek-profile judge ${OPENAI_API_KEY:+--record}
          --agentseek-baseline baselines/judge/search --agentseek-out run
      - name: Summarise
        if: ${{ !cancelled() }}
        run: pytest-agentseek compare baselines/judge/search run/search --markdown >> "$GITHUB_STEP_SUMMARY"
      # Commit these with the change, and no later run pays for the same lists again.
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: cassettes
          path: cassettes/
