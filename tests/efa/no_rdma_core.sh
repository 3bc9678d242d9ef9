#!/usr/bin/env bash
# usage: no_rdma_core.sh WEFT-EFASIM WEFT LIBRARY
# weft starts and talks without rdma-core. It names the library that it lacks if there is a device to use.
set -euo pipefail
# shellcheck source=tests/support/skip.sh
. "$(dirname "$0")/../support/skip.sh"
efasim=$1 weft=$2 library=$3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# expect PATTERN COMMAND...
expect() {
	local output
	output=$("${@:2}" 2>&1) || true
	grep -qE "$1" <<<"$output" && return
	printf '%s\nFAIL: no "%s" from: %s\n' "$output" "$1" "${*:2}"
	exit 1
}

if readelf -d "$weft" "$library" | grep -E 'libibverbs|libefa'; then
	echo 'FAIL: rdma-core is linked'
	exit 1
fi
[[ $(readelf -d "$weft") != *'(RPATH)'* ]] || skip 'LD_LIBRARY_PATH cannot hide rdma-core from a program with an RPATH'
export WEFT_TCP_INTERFACES=lo
expect 'efa +available' "$efasim" -- "$weft" info
for name in libibverbs.so.1 libefa.so.1; do
	# The loader stops at an empty file of that name.
	touch "$scratch/$name"
	without=(env "LD_LIBRARY_PATH=$scratch")
	expect "efa +unavailable: install rdma-core .* efa_0: .*$name" "$efasim" -- "${without[@]}" "$weft" info
	expect 'tcp +available' "$efasim" -- "${without[@]}" "$weft" info
	expect "the efa transport is unavailable: .*$name" "$efasim" -- "${without[@]}" WEFT_TRANSPORTS=efa "$weft" info
	for transport in shm tcp; do
		"$efasim" -- "${without[@]}" "$weft" bench --transport "$transport" --verify --sizes 8,1M --time 1
	done
	# A host with RDMA of another kind.
	mkdir -p "$scratch/class/infiniband_verbs"
	expect 'efa +unavailable: this host has no EFA device' "${without[@]}" "SYSFS_PATH=$scratch" "$weft" info
	rm "$scratch/$name"
done
