# Sourced by the three VNN-COMP scripts. Set NARROWNET to use a command installed elsewhere.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
narrownet=${NARROWNET:-$root/.venv/bin/narrownet}

require_arguments() {
    if [[ $# -ne $(($1 + 2)) || $3 != v1 ]]; then
        echo "usage: $0 $2" >&2
        exit 2
    fi
}
