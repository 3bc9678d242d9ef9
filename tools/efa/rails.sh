#!/usr/bin/env bash
# Runs `weft bench efa` between two p5 hosts on the software device's timing model, with the stand-in
# CUDA driver, and then fails one of four rails in mid-transfer. Fails if a row of registered or GPU
# memory, or a row after a failure, is below 90% of its rails' rate. It needs two idle cores.
set -euo pipefail

if (($# < 1 || $# > 2)); then
	echo "usage: [SLOWDOWN=100] [MIB=64] $0 BUILD-FOLDER [FOLDER WITH NEWER rdma-core]" >&2
	exit 2
fi
build=$(realpath "$1") mib=${MIB:-64}
export LD_LIBRARY_PATH=${2:+$2:}$build/tests/cuda/driver
work=$(mktemp -d)
listener=
trap '[[ -z $listener ]] || kill "$listener" 2>/dev/null || true; rm -rf "$work"' EXIT
simulator=("$build/efa/sim/weft-efasim" --layout p5 --timing "${SLOWDOWN:-100}")
bench=("$build/tools/weft" bench efa --key rails)

: >"$work/listener"
TMPDIR=$work "${simulator[@]}" --network rails --host 1 -- \
	"${bench[@]}" --listen 127.0.0.1:0 >"$work/listener" &
listener=$! port=
while [[ -z $port ]]; do
	kill -0 "$listener"
	sleep 0.05
	port=$(sed -n 's/^listening at port //p' "$work/listener")
done
TMPDIR=$work "${simulator[@]}" --network rails --host 2 -- \
	"${bench[@]}" --connect "127.0.0.1:$port" --sizes 8 --bulk "${mib}M" | tee "$work/rails"
wait "$listener"
listener=

printf '\nOne of four rails fails in mid-transfer:\n'
"${simulator[@]}" -- "$build/tools/efa/failover" "$mib" | tee "$work/failover"

awk '/^(registered host|GPU) / { share = $(NF - 2) }
	/^(messages|page) / { share = $NF }
	share != "" && (share !~ /^[0-9]/ || share + 0 < 90) { print "below 90%: " $0; failed = 1 }
	{ share = "" }
	END { exit failed }' "$work/rails" "$work/failover"
