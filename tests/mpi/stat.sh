#!/usr/bin/env bash
# `weft stat` on a job that hangs. Arguments: the build folder, mpirun, hang.c, and a path of
# open_mpi_command.
set -euo pipefail
# shellcheck source=tests/mpi/jobs.sh
. "$(dirname "$0")/jobs.sh"
isolate "$0" "$@"
use_build "$1"

pid_of() {
	for _ in {1..1000}; do
		sed -n "s/^rank $1 is //p" "$log" | grep . && return
		sleep 0.1
	done
	fail "rank $1 did not start: $(<"$log")"
}

# shows FILTER ARGUMENT...: sooner or later, the report passes the filter.
shows() {
	for _ in {1..50}; do
		report=$("$weft" stat --json --interval 50ms "${@:2}") || true
		[[ $(jq "$1" <<<"$report") == true ]] && return
	done
	touch "$scratch/go"
	wait
	fail "not $1: $report"
}

open_mpi_command "$2" "$4"
touch "$log"
logged "${launch[@]}" -n 2 "$3" "$scratch/go" &
waiter=$(pid_of 0) sleeper=$(pid_of 1)
shows "any(.reactors[].endpoints[]; .progress == \"waiting\" and
	any(.peers[]; .transport == \"shm\" and .pid == $sleeper) and
	any(.traffic[]; .received > 0) and any(.pending[]; .waits_for == \"a message\"))" "$waiter"
shows '.progress == "unresponsive" and .state == "sleeping"' --timeout 100ms "$sleeper"
touch "$scratch/go"
wait $!
expect_output '^received 42$'
