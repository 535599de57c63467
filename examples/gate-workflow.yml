# Copy to .github/workflows/ to fail a pull request that makes your activation less accurate or slower.
# Base and head are measured in one job, because time ratios don't carry between processors.
name: Activation gate
on: pull_request
permissions:
  contents: read
env:
  ACT: softgate.py:SoftGate  # your activation, from the repository's root
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - uses: actions/checkout@v4
        with:
          path: head
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Set the repository variable MPISHBENCH to a git+https://... address of mpishbench, pinned to a commit.
      - run: pip install "$MPISHBENCH"
        env:
          MPISHBENCH: ${{ vars.MPISHBENCH }}
      - name: Measure
        run: |
          for side in base head; do
            mpishbench train --preset ci --act "relu,$side/$ACT" --fresh --out "results/$side"
            mpishbench timecost --preset ci --act "relu,$side/$ACT" --out "results/$side"
          done
      - run: mpishbench check results/head --baseline results/base
