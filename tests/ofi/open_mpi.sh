#!/usr/bin/env bash
# Our MPI program on the system's Open MPI. Arguments: the provider's folder, mpirun, the program,
# mtl or btl, and the transport.
set -euo pipefail
# shellcheck source=tests/ofi/clients.sh
. "$(dirname "$0")/clients.sh"
isolate "$0" "$@"
use_provider "$1"

open_mpi_flags "$("$2" --version | grep -oE '[0-9]+' | head -n 1)" "$4"
check_mpi "$5" "$2" -n 4 "${flags[@]}" "$3"
