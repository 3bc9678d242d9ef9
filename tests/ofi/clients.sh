# shellcheck shell=bash
# Running unmodified libfabric and MPI programs on the provider. For other scripts to source.

# shellcheck source=tests/support/skip.sh
. "$(dirname "${BASH_SOURCE[0]}")/../support/skip.sh"

fail() {
	echo "FAIL: $*" >&2
	exit 1
}

# Runs the calling script again, with its arguments, in a network of its own: launchers listen on
# every address.
isolate() {
	if [[ ${TEST_ISOLATED:-} ]]; then
		ip link set lo up
		return
	fi
	unshare -rn true 2>/dev/null || skip 'this host allows no network namespace'
	TEST_ISOLATED=1 exec unshare -rn "$@"
}

# Selects the provider in the folder $1, and has it log weft's counts as each endpoint closes.
use_provider() {
	export FI_PROVIDER_PATH=$1 FI_PROVIDER=weft FI_LOG_LEVEL=trace FI_LOG_PROV=weft
	export WEFT_TCP_INTERFACES=lo WEFT_PTRACER=parent
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	export TMPDIR=$scratch
	log=$scratch/log
}

# Runs a command with its output in $log, which is shown if it fails.
logged() {
	timeout -k 5 "${TEST_JOB_SECONDS:-200}" "$@" >"$log" 2>&1 </dev/null && return
	local status=$?
	tail -n 60 "$log" >&2
	fail "$* exited with $status"
}

expect_output() {
	grep -qE -- "$1" "$log" || fail "the output lacks \"$1\": $(tail -n 20 "$log")"
}

# Adds up one of weft's counts over all the endpoints in $log.
traffic() {
	awk -v name="$1" '/weft traffic:/ {
		for (i = 1; i <= NF; i++)
			if (split($i, pair, "=") == 2 && pair[1] == name)
				sum += pair[2]
	} END { printf "%d\n", sum }' "$log"
}

# Each argument is NAME=0, or NAME=LEAST.
expect_traffic() {
	local wanted count report=
	for wanted in "$@"; do
		count=$(traffic "${wanted%=*}")
		((${wanted#*=} ? count >= ${wanted#*=} : count == 0)) ||
			fail "weft counted ${wanted%=*}=$count, and not $wanted"
		report+=" ${wanted%=*}=$count"
	done
	echo "  weft counted$report"
}

# Sets the array $flags to what forces Open MPI $1 (4 or 5) through the provider by the path $2.
open_mpi_flags() {
	flags=(--oversubscribe --bind-to none --mca opal_common_ofi_provider_include weft)
	# So that the provider's own yielding is what keeps crowded ranks going.
	flags+=(--mca mpi_yield_when_idle 0)
	if (($1 == 4)); then
		flags+=(--mca oob_tcp_if_include "$WEFT_TCP_INTERFACES")
	else
		flags+=(--prtemca oob_tcp_if_include "$WEFT_TCP_INTERFACES")
	fi
	case $2 in
	mtl) flags+=(--mca pml cm --mca mtl ofi --mca btl 'self,ofi' --mca osc rdma) ;;
	btl) flags+=(--mca pml ob1 --mca btl 'self,ofi' --mca btl_ofi_mode 2 --mca osc rdma) ;;
	*) fail "unknown path $2" ;;
	esac
}

# check_mpi TRANSPORT COMMAND...: our MPI program, which ends the command, with and without threads.
check_mpi() {
	local transport=$1 other
	shift
	[[ $transport == shm ]] && other=tcp || other=shm
	WEFT_TRANSPORTS=$transport logged "$@"
	expect_output '^all 10 parts passed'
	expect_traffic "$transport=6000" "$other=0" writes=12 reads=12
	WEFT_TRANSPORTS=$transport logged "$@" threads
	expect_output '^all 1 parts passed'
	expect_traffic "$transport=360" "$other=0"
}
