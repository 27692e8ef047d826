#!/usr/bin/env bash
# prepare_instance.sh v1 CATEGORY ONNX VNNLIB: there is nothing to prepare.
set -euo pipefail
source "$(dirname "$0")/common.sh"
require_arguments 4 "v1 CATEGORY ONNX VNNLIB" "$@"
