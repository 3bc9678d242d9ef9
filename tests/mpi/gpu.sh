#!/usr/bin/env bash
# GPU buffers in the components, on the stand-in driver. Arguments: the build folder, mpirun, the
# program, and the transport.
set -euo pipefail
# shellcheck source=tests/mpi/jobs.sh
. "$(dirname "$0")/jobs.sh"
isolate "$0" "$@"
use_build "$1"
use_standin "$1"

export OMPI_MCA_mca_base_component_path=$1/tests/mpi/gpu:SYSTEM_DEFAULT
open_mpi_command "$2" components
WEFT_TRANSPORTS=$4 logged "${launch[@]}" -n 3 "${on_standin[@]}" "$3" gpu
expect_output '^all 4 parts passed'
# Only a buffer that weft knows to be on a GPU goes these ways.
if [[ $4 == shm ]]; then
	expect_traffic shm-ipc=30 shm-mapped=30
else
	expect_traffic staged=100 rma=100
fi
