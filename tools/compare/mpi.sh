#!/usr/bin/env bash
# Starts the MPI contender's two ranks on one of Open MPI's paths: weft, sm or ucx. The Open MPI is
# the one whose libraries LD_LIBRARY_PATH names, or else the system's.
set -euo pipefail
ranks=$(dirname "$0")/mpi-rank
[[ $1 != --version ]] || exec "$ranks" "$@"

libraries=${LD_LIBRARY_PATH:-}
unset LD_LIBRARY_PATH
mpirun=mpirun
if [[ $libraries && -x $libraries/../bin/mpirun ]]; then
	mpirun=$libraries/../bin/mpirun
fi

case $1 in
weft) flags=(--mca pml cm --mca mtl ofi --mca btl self --mca opal_common_ofi_provider_include weft) ;;
sm) flags=(--mca pml ob1 --mca btl 'self,vader') ;;
ucx) flags=(--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any -x 'UCX_TLS=sm,self') ;;
*)
	echo "unknown path $1" >&2
	exit 2
	;;
esac
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 WEFT_PTRACER=parent
# The launcher listens on every address, so it gets a network of its own. The ranks pin themselves.
exec unshare -rn sh -c 'ip link set lo up && exec "$@"' sh \
	"$mpirun" -n 2 --host localhost:2 --bind-to none --mca mpi_yield_when_idle 0 --mca osc sm \
	"${flags[@]}" env "LD_LIBRARY_PATH=$libraries" "$ranks" "$@"
