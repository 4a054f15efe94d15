# An example for .github/workflows. It names the action as it lies in this repository; yours names OWNER/REPOSITORY/packaging/github@COMMIT.
name: Nightly agent
on:
  schedule:
    - cron: "0 3 * * *"
permissions:
  contents: read
jobs:
  agent:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: |
          npm install --global @anthropic-ai/claude-code
          git config --global user.name 'blindado job'
          git config --global user.email blindado@example.com
      - uses: ./packaging/github
        id: agent
        with:
          branch: nightly
          command: claude -p 'Fix the failing tests, and commit.' --dangerously-skip-permissions
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - if: ${{ !cancelled() }}
        env:
          REPORT: ${{ steps.agent.outputs.report }}
        run: |
          bundle() { if git rev-parse -q --verify nightly; then git bundle create "$RUNNER_TEMP/$1.bundle" HEAD..nightly; fi; }
          bundle nightly
          # Commits that wait for a yes would end with the runner. They get a file of their own, to be read with care.
          if jq -e '.changes.held[0]' "$REPORT"; then blindado apply --held && bundle nightly.held; fi
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: nightly
          path: ${{ runner.temp }}/*.bundle
