#!/usr/bin/env bash
# The native weft program that mpirun starts. Arguments: the build folder, mpirun and the program.
set -euo pipefail
# shellcheck source=tests/mpi/jobs.sh
. "$(dirname "$0")/jobs.sh"
isolate "$0" "$@"
use_build "$1"

logged "$2" -n 4 --oversubscribe --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader "$3"
expect_output '^4 ranks add up to 6, over shm-inline$'
