#!/usr/bin/env bash
# install_tool.sh v1: installs narrownet into .venv at the root of the checkout.
set -euo pipefail
source "$(dirname "$0")/common.sh"
require_arguments 1 "v1" "$@"

"${PYTHON:-python3}" -m venv "$root/.venv"
"$root/.venv/bin/python" -m pip install "$root"
