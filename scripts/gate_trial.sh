#!/usr/bin/env bash
# On real runs, `check` must pass ten repeats of unchanged code, and fail each planted fault.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

grid=(--preset ci --act relu,own.py:act --threads 1)
write() { printf 'import torch\ndef act(x): return %s\n' "$1" > own.py; }
train() { mpishbench train "${grid[@]}" --epochs 1 --out "$1" &> /dev/null; }
time_it() { mpishbench timecost "${grid[@]}" --out "$1" &> /dev/null; }
expect() {
  status=0
  COLUMNS=160 mpishbench check "$2" --baseline base > table || status=$?
  echo "$2: exit $status; $(grep -E '^(Check|fail|inconclusive)' table | tr -s ' ')"
  [ "$status" = "$1" ]
}

write 'x * torch.sigmoid(x)'
train base; time_it base
for repeat in $(seq 10); do
  train "repeat$repeat"; time_it "repeat$repeat"; expect 0 "repeat$repeat"
done

cp -r base missing; rm -r missing/runs/*-own-py-act-0-*; expect 1 missing
write 'x * torch.sigmoid(x) + 1e-9 * torch.erf(torch.sin(torch.atan(x)))'
cp -r base slower; time_it slower; expect 1 slower
write '0.001 * x'
cp -r base worse; train worse; expect 1 worse
