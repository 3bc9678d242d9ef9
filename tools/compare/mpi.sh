#!/usr/bin/env bash
# Starts the MPI contender's two ranks on one path of the system's Open MPI. The UCX is the one in
# the folder LIBRARY_PATH_ucx, or else the system's.
set -euo pipefail
here=$(dirname "$0")
[[ $1 != --version ]] || exec "$here/mpi-rank" "$@"

# The launcher listens on every address, so it gets a network of its own.
[[ ${COMPARE_ISOLATED:-} ]] || COMPARE_ISOLATED=1 exec unshare -rn "$0" "$@"
ip link set lo up
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# The ranks pin themselves.
mpirun=(mpirun.openmpi -n 2 --host localhost:2 --bind-to none --mca mpi_yield_when_idle 0)
ucx=(--mca pml ucx --mca btl self --mca osc 'ucx,sm' --mca osc_ucx_priority 200
	--mca pml_ucx_tls any --mca pml_ucx_devices any
	env "LD_PRELOAD=${LIBRARY_PATH_ucx:+$LIBRARY_PATH_ucx/libucp.so.0}")
case $1 in
components) job=("$here/../weft" run -- "${mpirun[@]}") ;;
provider) job=("$here/../weft" run --provider -- "${mpirun[@]}") ;;
sm) job=("${mpirun[@]}" --mca pml ob1 --mca btl 'self,vader' --mca osc sm) ;;
ucx) job=("${mpirun[@]}" "${ucx[@]}" 'UCX_TLS=sm,self') ;;
ucx-2copy) job=("${mpirun[@]}" "${ucx[@]}" 'UCX_TLS=posix,self') ;;
*)
	echo "unknown path $1" >&2
	exit 2
	;;
esac
[[ $2 == start-up ]] || exec "${job[@]}" "$here/mpi-rank" "$@"
# Each byte of input asks for one run, and read would pass over those that are 0.
while (($(head -c 1 | wc -c))); do
	"${job[@]}" "$here/mpi-start-up" </dev/null
done
