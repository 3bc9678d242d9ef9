#!/usr/bin/env bash
# Other people's programs, unmodified, on the launcher in $1: ibv_devinfo and fi_pingpong.
set -euo pipefail
sim=$1
# shellcheck source=tests/support/skip.sh
. "$(dirname "$0")/../../support/skip.sh"

# fi_pingpong's server listens on every address, so it gets a network of its own.
if [[ ${2:-} != inside ]]; then
	for program in ibv_devinfo fi_info fi_pingpong ip ss; do
		command -v "$program" >/dev/null || skip "there is no $program"
	done
	unshare -rn true 2>/dev/null || skip 'this user cannot make a network namespace'
	exec unshare -rn "$0" "$sim" inside
fi
ip link set lo up
work=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server"; wait; rm -rf "$work"' EXIT
trap 'echo "failed at line $LINENO" >&2' ERR
export TMPDIR=$work FI_EFA_ENABLE_SHM_TRANSFER=0 FI_EFA_USE_HUGE_PAGE=0

# ibv_devinfo runs only with the libibverbs that it came with.
devinfo=ibv_devinfo
IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
for folder in "${folders[@]}"; do
	[[ ! -x $folder/../bin/ibv_devinfo ]] || devinfo=$folder/../bin/ibv_devinfo
done
"$sim" --host 5 --devices 2 -- "$devinfo" -v >"$work/info"
for expected in efa_0 efa_1 PORT_ACTIVE 'vendor_id:.*0x1d0f' 'GID.*fe01:0005'; do
	grep -q "$expected" "$work/info"
done

count() {
	awk -v name="$1" '$1 == name { print $2 }' "$work/counts"
}

# $1 is the launchers' options, and the rest are fi_pingpong's.
ping_pong() {
	local options command=(timeout 60 fi_pingpong -p efa -c -I 10 "${@:2}")
	read -ra options <<<"--network check $1"
	echo "weft-efasim $1: fi_pingpong ${*:2}"
	"$sim" "${options[@]}" --host 1 -- "${command[@]}" >/dev/null &
	server=$!
	until [[ $(ss -Hltn) ]]; do
		kill -0 "$server"
		sleep 0.05
	done
	"$sim" "${options[@]}" --host 2 --counts -- "${command[@]}" 127.0.0.1 2>"$work/counts" ||
		{ cat "$work/counts" && false; }
	wait "$server"
	server=
	(($(count sends) >= 20))
}

FI_EFA_USE_DEVICE_RDMA=1 ping_pong '--profile full' -e rdm
ping_pong '--profile full' -e dgram -S 1024

# Later releases give fi_pingpong their efa-direct fabric, which has only single packets. Their
# other one miscounts the prefix that it asks for, so libfabric.c stands in for it.
if [[ $("$sim" -- fi_info -p efa) != *efa-direct* ]]; then
	FI_EFA_USE_DEVICE_RDMA=1 ping_pong '--profile read' -e rdm -m tagged -S 2097152
	(($(count read-bytes) >= 10 * 2097152))
	FI_EFA_USE_DEVICE_RDMA=0 ping_pong '--profile send --rnr 5' -e rdm -m tagged
	(($(count reads) == 0 && $(count status-10) > 0 && $(count reordered) > 0))
fi
