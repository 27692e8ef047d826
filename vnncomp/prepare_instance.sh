#!/usr/bin/env bash
# prepare_instance.sh v1 CATEGORY ONNX VNNLIB: the rules allow no analysis, so the files stay closed.
set -euo pipefail
source "$(dirname "$0")/common.sh"
require_arguments 4 "v1 CATEGORY ONNX VNNLIB" "$@"

compile_kernels
