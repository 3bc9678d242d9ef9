#!/usr/bin/env bash
# Our MPI program on the system's Open MPI. Arguments: the build folder, mpirun, the program, a path
# of open_mpi_command, and the transport.
set -euo pipefail
# shellcheck source=tests/mpi/jobs.sh
. "$(dirname "$0")/jobs.sh"
isolate "$0" "$@"
use_build "$1"
program=$3 transport=$5

open_mpi_command "$2" "$4"
check_mpi "$transport" "${launch[@]}" -n 4 "$program"
[[ $4 == components ]] || exit 0
check_further "$transport" "${launch[@]}" -n 4 "$program"

export WEFT_TRANSPORTS=$transport
logged "${launch[@]}" -n 3 "$program" jobs
expect_output '^all 2 parts passed'
expect_traffic "$transport=20"

if [[ $transport == shm ]]; then
	logged "${launch[@]}" -n 3 "$program" local
	expect_output '^all 2 parts passed'
	expect_traffic shm-ipc=3 shm-mapped=6
fi

# The job's own status tells only of the death.
for part in death death_in_collectives; do
	timeout -k 5 100 "${launch[@]}" --enable-recovery -n 4 "$program" "$part" >"$log" 2>&1 </dev/null || true
	for rank in 0 1 2; do expect_output "rank $rank has outlived rank 3"; done
	expect_output 'weft: rank 3 is lost'
done
