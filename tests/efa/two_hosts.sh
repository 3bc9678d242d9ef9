#!/usr/bin/env bash
# `weft info` and `weft bench efa`, as a user with two hosts runs them.
set -euo pipefail
simulator=$1 weft=$2 cuda_driver=${3:-}
work=$(mktemp -d)
listener=
trap '[[ -z $listener ]] || kill "$listener" 2>/dev/null || true; rm -rf "$work"' EXIT
export TMPDIR=$work WEFT_TCP_INTERFACES=lo
[[ -z $cuda_driver ]] || export LD_LIBRARY_PATH=$cuda_driver${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
touch "$work/figures" "$work/listener"

fail() {
	echo "$1" >&2
	cat "$work/caller" "$work/figures" "$work/listener" >&2
	exit 1
}

# The two sides' devices have the options $1 and $2, and the caller has the rest. Returns the caller's status.
meet() {
	local status=0 port=
	: >"$work/listener"
	# shellcheck disable=SC2086
	timeout 250 "$simulator" --network pair --host 1 $1 -- \
		"$weft" bench efa --listen 127.0.0.1:0 --key k >"$work/listener" 2>&1 &
	listener=$!
	while [[ -z $port ]]; do
		kill -0 "$listener" || fail 'the listener did not start'
		sleep 0.05
		port=$(sed -n 's/^listening at port //p' "$work/listener")
	done
	# shellcheck disable=SC2086
	timeout 250 "$simulator" --network pair --host 2 $2 -- \
		"$weft" bench efa --connect "127.0.0.1:$port" --key k --sizes 8,1M --time 2 --bulk 1M "${@:3}" \
		>"$work/figures" 2>"$work/caller" || status=$?
	wait "$listener" || status=$((status ? status : 3))
	listener=
	return "$status"
}

"$simulator" --layout p5 -- "$weft" info >"$work/caller"
grep -Eq 'efa +available: efa_.* \(.*RDMA read' "$work/caller" || fail 'weft info does not show the devices'
grep -Eq '^ +.*NUMA node.*; 28 more here' "$work/caller" || fail 'weft info does not say why'
grep -q '^  gpu:0000:64:00.0  efa_4\b' "$work/caller" || fail "weft info does not show a GPU's devices"

expect_json() {
	jq -e "$1" "$work/figures" >/dev/null || fail "$2"
}

meet '--devices 2' '--devices 2' --json || fail 'the check failed'
grep -q 'ok  a busy receiver' "$work/caller" || fail 'the check did not finish'
expect_json '.rows[1] | .bytes == 1048576 and .protocol == "efa-read"' 'there are no figures'
expect_json '.simulated' 'the figures are not said to be simulated'
rails=$(grep '^ok  devices' "$work/caller" | cut -d'(' -f1 | grep -o efa_ | wc -l)
expect_json "[.rails[] | select(.memory == \"registered host\" and .transfer == \"page reads\" and
	.staged_bytes == 0) | .rails] == [range(1; $rails + 1)]" 'pages were not read on each number of rails'
[[ -z $cuda_driver ]] || expect_json 'any(.rails[]; .memory == "GPU")' 'GPU memory was not measured'

if [[ $cuda_driver ]]; then
	WEFT_EFA_DEVICE=cuda:3 meet '--layout p4d' '--layout p4d' || fail "the check failed on a GPU's devices"
	grep -q '^for the memory of GPU 3: efa_1 ' "$work/caller" || fail 'the memory is not on the chosen GPU'
fi

meet '--profile send' '' || fail 'the check failed between unlike devices'
grep -q 'rma-messages, rma-messages' "$work/caller" || fail 'RMA did not go by messages'
grep -Eq '^malloc +messages .* [1-9][0-9]*  efa-long' "$work/figures" || fail 'staged bytes are not shown'
grep -q '^page writes are not measured' "$work/caller" || fail 'rows are left out in silence'
grep -q '^SIMULATED' "$work/figures" || fail 'the table is not said to be simulated'

! meet '' '--fail 15 --fail-count 0' || fail 'the check passed without EFA'
grep -q 'not reached over EFA.*security group' "$work/caller" || fail 'the cause is not named'
