#!/usr/bin/env bash
# Counts the instructions that the calling thread spends on one 8 B tagged message, from posting its
# receive and its send to taking both completions: for weft and for libfabric's efa provider, on the
# software device. Fails if weft needs more than half of libfabric's.
set -euo pipefail

if (($# < 1 || $# > 2)); then
	echo "usage: $0 BUILD-FOLDER [FOLDER WITH NEWER libfabric AND rdma-core]" >&2
	exit 2
fi
build=$1
[[ -z ${2:-} ]] || export LD_LIBRARY_PATH=$2
export FI_PROVIDER=efa FI_EFA_ENABLE_SHM_TRANSFER=0 FI_EFA_USE_HUGE_PAGE=0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Prints the instructions per message of the library $1, for the style $2 in bursts of $3.
count() {
	local rounds=$(($3 > 1 ? 128 : 512)) late
	late=$("$build/efa/sim/weft-efasim" --reorder 0 -- \
		valgrind -q --tool=callgrind --callgrind-out-file="$work/out" --collect-atstart=no \
		'--toggle-collect=counted_*' '--zero-before=begin_counting*' \
		"$build/tools/efa/cost-$1" "$2" "$3" "$rounds")
	if ((late * 20 > rounds)); then
		echo "$1 had to poll again $late times in $rounds rounds, and that is counted" >&2
	fi
	awk -v messages=$((rounds * $3)) '/^totals:/ { printf "%d", $2 / messages }' "$work/out"
}

printf '%-22s %6s %14s %6s\n' 'instructions' weft \
	"libfabric $("$build/tools/efa/cost-libfabric" --version)" ratio
status=0
for style in send inject; do
	for burst in 1 32; do
		ours=$(count weft "$style" "$burst")
		theirs=$(count libfabric "$style" "$burst")
		printf '%-22s %6d %14d %6s\n' "$style, $burst at a time" "$ours" "$theirs" \
			"$(awk "BEGIN { printf \"%.2f\", $ours / $theirs }")"
		((ours > 0 && ours * 10 <= theirs * 5)) || status=1
	done
done
exit "$status"
