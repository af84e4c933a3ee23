name: new releases

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  add:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Add every release that the catalogue lacks
        shell: bash
        run: make --silent add | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Fail while a release is waiting to be committed
        if: always()
        run: |
          git add --all
          git diff --cached > "$RUNNER_TEMP/new-releases.patch"
          git diff --cached --quiet
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: new-releases
          path: ${{ runner.temp }}/new-releases.patch
