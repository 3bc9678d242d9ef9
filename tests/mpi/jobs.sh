# shellcheck shell=bash
# Running unmodified MPI and libfabric programs on weft. For other scripts to source.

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

# Uses the build folder $1, and has weft log its counts as each endpoint closes.
use_build() {
	weft=$(realpath "$1")/tools/weft
	export WEFT_LOG=info WEFT_TCP_INTERFACES=lo
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	export TMPDIR=$scratch
	log=$scratch/log
}

# Sets the array $on_standin to what starts a rank with GPU memory, from the build folder $1.
use_standin() {
	# shellcheck disable=SC2034 # For the scripts that source this.
	on_standin=(env "LD_LIBRARY_PATH=$1/tests/cuda/driver" "LD_PRELOAD=$1/tests/mpi/gpu/libmpi-device.so")
}

# Runs a command with its output in $log, which is shown if it fails.
logged() {
	timeout -k 5 "${TEST_JOB_SECONDS:-200}" "$@" >"$log" 2>&1 </dev/null && return
	local status=$?
	tail -n 60 "$log" >&2
	fail "$* exited with $status"
}

expect_output() {
	grep -aqE -- "$1" "$log" || fail "the output lacks \"$1\": $(tail -n 20 "$log")"
}

# From weft's counts in $log: the messages that the transport $1 has brought, what the protocol $1
# has sent, or for `rma` the accesses that only regions can have caused.
traffic() {
	sed -nE 's/.*traffic over (\w+): (\S+) sent (\w+) and received (\w+).*/\1 \2 \3 \4/p' "$log" |
		awk -v name="$1" '$1 == name { sum += $4 }
			$2 == name || (name == "rma" && $2 ~ /^rma-|-(mapped|helped)$/) { sum += $3 }
			END { printf "%d\n", sum }'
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

# Sets the array $launch to what starts Open MPI's launcher $1 on weft, by the path $2: the
# components, or the provider under `mtl` or `btl`.
open_mpi_command() {
	case $2 in
	components) launch=("$weft" run -- "$1") ;;
	mtl) launch=("$weft" run --provider -- "$1") ;;
	btl)
		mapfile -t launch < <("$weft" run --provider --print "$1" | sed "s/^export //; s/'//g")
		launch=(env "${launch[@]}" OMPI_MCA_pml=ob1 OMPI_MCA_btl_ofi_mode=2 "$1")
		;;
	*) fail "unknown path $2" ;;
	esac
	# So that weft's own yielding is what keeps crowded ranks going.
	launch+=(--oversubscribe --bind-to none --mca mpi_yield_when_idle 0)
	open_mpi_version=$("$1" --version | grep -oE '[0-9]+' | head -n 1)
	((open_mpi_version == 4)) && runtime=--mca || runtime=--prtemca
	launch+=("$runtime" oob_tcp_if_include "$WEFT_TCP_INTERFACES")
}

# check_mpi TRANSPORT COMMAND...: our MPI program, which ends the command, with and without threads.
check_mpi() {
	local transport=$1 other
	shift
	[[ $transport == shm ]] && other=tcp || other=shm
	WEFT_TRANSPORTS=$transport logged "$@" basic
	expect_output '^all 10 parts passed'
	expect_traffic "$transport=6000" "$other=0" rma=24
	WEFT_TRANSPORTS=$transport logged "$@" threads
	expect_output '^all 1 parts passed'
	expect_traffic "$transport=360" "$other=0"
}

# The same arguments, for the parts that only the components are held to.
check_further() {
	local transport=$1
	shift
	WEFT_TRANSPORTS=$transport logged "$@" further
	expect_output '^all 7 parts passed'
	expect_traffic "$transport=3000" rma=10000
	WEFT_TRANSPORTS=$transport logged "$@" threads threads_on_a_window
	expect_output '^all 2 parts passed'
	expect_traffic "$transport=2400" rma=2400
}
