#!/usr/bin/env bash
# The native weft program that mpirun starts. Arguments: mpirun and the program.
set -euo pipefail
# shellcheck source=tests/ofi/clients.sh
. "$(dirname "$0")/clients.sh"
isolate "$0" "$@"
use_provider /nonexistent

logged "$1" -n 4 --oversubscribe --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader "$2"
expect_output '^4 ranks add up to 6, over shm-inline$'
