#!/usr/bin/env bash
# The launcher in $1: its options, its errors, and what it leaves behind. $2 is sends.c.
# shellcheck disable=SC2016 # The inner shells expand their own variables.
set -euo pipefail
sim=$1
traffic=("$2" 'a_receive_names_its_sender*')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "failed at line $LINENO" >&2' ERR
export TMPDIR=$work/tmp
mkdir "$TMPDIR"

# The launcher, given the remaining arguments, ends with status $1 and mentions $2.
ends_with() {
	local status=0
	"$sim" "${@:3}" >"$work/output" 2>&1 || status=$?
	if ((status != $1)) || ! [[ $(<"$work/output") =~ $2 ]]; then
		echo "weft-efasim ${*:3} ended with $status: $(<"$work/output")" >&2
		return 1
	fi
}

eventually() {
	for _ in {1..2000}; do
		! "$@" || return 0
		sleep 0.01
	done
	return 1
}

nothing_is_left() {
	[[ -z $(ls -A "$TMPDIR") ]]
}

# Starts a launcher whose command waits, and sets $holder.
hold() {
	rm -f "$work/started"
	"$sim" "$@" -- sh -c 'touch "$0"; exec sleep 60' "$work/started" &
	holder=$!
	eventually test -e "$work/started"
}

ends_with 0 'usage:' --help
ends_with 125 'usage:'
ends_with 7 '' -- sh -c 'exit 7'
ends_with 137 '' -- sh -c 'kill -9 $$'
ends_with 127 'cannot run' -- "$work/absent"
ends_with 125 'unrecognized' --colour -- true
ends_with 125 'send,read,full' --profile fast -- true
ends_with 125 'power of two' --max-sq 100 -- true
ends_with 125 'EFASIM_WITHOUT' --without sgid,wings -- true
ends_with 125 'from 0 to 65535' --host -1 -- true
ends_with 125 '1 to 32' --devices 33 -- true
ends_with 125 'up to 4 devices' --layout p4d --devices 5 -- true
ends_with 125 'no --numa' --layout p5 --numa 0 -- true
ends_with 125 '2 NUMA nodes' --layout p5 --cpus 0:1:2 -- true
ends_with 125 'node per device' --numa 0,x -- true
ends_with 125 'without a slash' --network a/b -- true
ends_with 125 'no network is running' --network absent --cut 1
ends_with 125 'name the network' --counts
ends_with 0 '^64$' --memlock 65536 -- bash -c 'ulimit -l'
ends_with 1 'ibv_reg_mr' --memlock 65536 -- "${traffic[@]}"
ends_with 0 'sends 0.*errors 0' --counts -- true
ends_with 0 'sends 0' -- "$sim" --cut 2 --restore 2 --counts
ends_with 0 '^0.0-3.1.4,6.fe80:0000:0000:0000:00ef:a0ff:fe01:0009$' --host 9 --devices 2 \
	--numa 0,1 --cpus 0-3:4,6 -- sh -c 'cd "$SYSFS_PATH/class/infiniband" &&
		cat efa_0/device/numa_node efa_0/device/local_cpulist efa_1/device/numa_node \
			efa_1/device/local_cpulist "$SYSFS_PATH/class/infiniband/efa_1/ports/1/gids/0"'
nothing_is_left

ends_with 0 "^sends 0.*" -- sh -c '"$0" -- "$@" >/dev/null 2>&1 && "$0" --counts' "$sim" "${traffic[@]}"

mkdir -m 755 "$TMPDIR/weft-efasim-open"
ends_with 125 "not this user's alone" --network open -- true
rmdir "$TMPDIR/weft-efasim-open"

# A signal is passed on.
hold
kill -TERM "$holder"
wait "$holder" || (($? == 143))
nothing_is_left

# Even a launcher that is killed leaves nothing.
hold
kill -KILL "$holder"
wait "$holder" 2>/dev/null || true
eventually nothing_is_left

# Nor does a device process that is killed, and the command does not wait for it.
hold
read -r device _ <"/proc/$holder/task/$holder/children" || true
kill -KILL "$device"
wait "$holder" || (($? == 125))
nothing_is_left

# A shared network outlives the launcher that started it, and ends with the last.
hold --network shared
first=$holder
hold --network shared
kill -TERM "$first"
wait "$first" || true
elsewhere=(unshare -rn)
"${elsewhere[@]}" true 2>/dev/null || { elsewhere=() && echo "skipped: joining from another namespace"; }
"${elsewhere[@]}" "$sim" --network shared -- "${traffic[@]}" >/dev/null 2>&1
ends_with 0 "^sends 1[^0-9]" --network shared --counts
ends_with 0 "" --network shared --cut 2
ends_with 1 "is 15, not 0" --network shared -- "${traffic[@]}"
ends_with 0 "" --network shared --cut 1 --restore 1 -- "${traffic[@]}"
kill -TERM "$holder"
wait "$holder" || true
nothing_is_left

# Launchers come and go at the same moments.
racers=()
for _ in 1 2 3 4; do
	(for _ in {1..20}; do "$sim" --network race -- sh -c 'test -d "$SYSFS_PATH"'; done) &
	racers+=($!)
done
for racer in "${racers[@]}"; do
	wait "$racer"
done
nothing_is_left
