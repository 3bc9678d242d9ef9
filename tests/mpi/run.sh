#!/usr/bin/env bash
# `weft run`. Arguments: the build folder, Open MPI's mpirun, our MPI program, and other_version.c.
set -euo pipefail
# shellcheck source=tests/mpi/jobs.sh
. "$(dirname "$0")/jobs.sh"
isolate "$0" "$@"
use_build "$1"
mpirun=$2 program=$3

# stops STATUS PATTERN COMMAND...
stops() {
	local status=0
	timeout -k 5 100 "${@:3}" >"$log" 2>&1 </dev/null || status=$?
	[[ $status == "$1" || ($1 == any && $status != 0) ]] || fail "${*:3} exited with $status: $(<"$log")"
	expect_output "$2"
}

# Makes a launcher called $1, whose version is $2, and which prints its environment.
make_launcher() {
	mkdir -p "$scratch/$1"
	# shellcheck disable=SC2016
	printf '#!/bin/sh\n[ "$1" = --version ] && echo "%s" || env\n' "$2" >"$scratch/$1/mpirun"
	chmod +x "$scratch/$1/mpirun"
}

stops 2 'there is no command' "$weft" run
stops 2 'unknown option "--fast"' "$weft" run --fast true
stops 1 'cannot run no-such-program: No such file' "$weft" run no-such-program
# shellcheck disable=SC2016
stops 7 '^weft --print$' "$weft" run sh -c 'echo "$FI_PROVIDER" "$1"; exit 7' sh --print

# What the user has set stays, and what is printed can be read back, twice.
printed=$(FI_PROVIDER_PATH="/it's mine" WEFT_PTRACER=off "$weft" run --print)
[[ $printed != *'export WEFT_PTRACER'* ]] || fail "WEFT_PTRACER is not the user's"
(
	eval "$printed"
	eval "$("$weft" run --print)"
	[[ $FI_PROVIDER_PATH == "$(realpath "$1")/api/libfabric:/it's mine" ]] || fail "$FI_PROVIDER_PATH"
)

make_launcher other 'mpirun (Open MPI) 3.1.6'
stops 0 '^OMPI_MCA_pml=cm$' "$weft" run "$scratch/other/mpirun"
PATH=$scratch/other:$PATH stops 0 '^OMPI_MCA_pml=cm$' "$weft" run env
stops 0 "OMPI_MCA_pml='weft'" "$weft" run --print "$mpirun"
make_launcher ucx "HYDRA build details: Configure options: '--with-device=ch4:ucx' '--enable-shared'"
stops 1 'built for ch4:ucx' "$weft" run "$scratch/ucx/mpirun"
PATH=$scratch/ucx:$PATH stops 1 'built for ch4:ucx' "$weft" run --print
PATH=$scratch/ucx:$PATH stops 1 'built for ch4:ucx' "$weft" run srun true
PATH=$scratch/ucx:$PATH stops 0 '^FI_PROVIDER=weft' "$weft" run env
stops 1 'cannot run /no/mpirun' "$weft" run --print /no/mpirun
stops 1 'pml to "ob1", which can take the job off weft' "$weft" run timeout 9 "$mpirun" --mca pml ob1 true
stops 1 'osc to "rdma"' "$weft" run "$mpirun" --mca osc rdma true
stops 1 'FI_PROVIDER to "tcp"' "$weft" run "$scratch/other/mpirun" -genv FI_PROVIDER tcp true
stops 1 'FI_PROVIDER to "tcp"' "$weft" run "$scratch/other/mpirun" -genv=FI_PROVIDER=tcp true
# A script is not asked for its version, whatever its name begins with.
cp "$scratch/ucx/mpirun" "$scratch/mpirun_job.sh"
stops 0 '^FI_PROVIDER=weft' "$weft" run "$scratch/mpirun_job.sh"

open_mpi_command "$mpirun" components
OMPI_MCA_pml=ob1 logged "${launch[@]}" -x HOME --mca btl ^tcp -n 2 "$program" sizes
expect_traffic shm=20
if [[ $("$mpirun" --version) == *') 4.'* ]]; then
	OMPI_MCA_mca_base_env_list=MINE=1 stops 0 '^MINE=1$' "${launch[@]}" -n 1 env
	stops 1 'as the variable' "${launch[@]}" --mca mca_base_env_list MINE=1 -n 1 env
fi
WEFT_SPIN=soon stops any 'weft: .*WEFT_SPIN' "${launch[@]}" -n 2 "$program" sizes
WEFT_TRANSPORTS=efa stops any 'weft: .*efa' "${launch[@]}" -n 2 "$program" sizes
stops any 'components were built for Open MPI v[0-9.]*, and this is Open MPI v' \
	"${launch[@]}" -n 1 env "LD_PRELOAD=$(realpath "$4")" "$program" sizes
