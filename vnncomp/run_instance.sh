#!/usr/bin/env bash
# run_instance.sh v1 CATEGORY ONNX VNNLIB RESULTS TIMEOUT: writes the verdict, then any witness.
set -euo pipefail
source "$(dirname "$0")/common.sh"
require_arguments 6 "v1 CATEGORY ONNX VNNLIB RESULTS TIMEOUT" "$@"

# Keep a tenth of the time, and 2 s at most, for starting and stopping.
seconds=$(LC_ALL=C awk -v t="$6" 'BEGIN { print (t > 20 ? t - 2 : t * 0.9) }')

# The competition replays witnesses itself, and discards the results after a nonzero exit.
answer=$("$narrownet" verify --as-real --timeout "$seconds" --network="$3" -- "$4") || answer=error
printf '%s\n' "$answer" | sed '1s/^timed-out$/timeout/' >"$5"
