#!/usr/bin/env bash
# Compares the ABI of the build in $1 with the baseline; or, if $2 is --write, rewrites that.
# Exits with 0 if they are the same, 3 for mere additions, and 4 if old programs would break.
set -euo pipefail
export LC_ALL=C
libraries=$(realpath "$1")/api
cd "$(dirname "$0")/../.."
baseline=tests/abi/baseline.abi
headers=(api/weft.h api/weft_memory.h core/public/weft_types.h api/ev/weft_ev.h)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The libraries' own debug information has private types, varies with the optimiser, and lacks
# constants. So abidw reads a stand-in: a variable for each exported call, public type and limit.
print_stand_in() {
	echo '#include <weft_ev.h>'
	nm -D --defined-only "$libraries/libweft.so" "$libraries/libweft-ev.so" |
		sed -nE 's/.* T (\w+)@+(\w+)$/__typeof__(\1) *\1_in_\2;/p'
	sed -nE 's/^(struct|enum) (weft_\w+) \{.*/\1 \2 *\1_\2;/p
		s/^#define (WEFT_\w+) +[0-9(U].*/enum \1_is { \1_value = \1 } \1_constant;/p' "${headers[@]}"
}

# A struct that is passed with its size may grow at the end.
print_allowed_growth() {
	cat "${headers[@]}" | tr -s '\n\t ' ' ' | grep -oE 'struct weft_\w+ \*\w+, size_t size' | sort -u |
		awk '{ print "[suppress_type]\nname = " $2 "\nhas_data_member_inserted_at = end" }'
}

print_stand_in | gcc -g -shared -fPIC -nostdlib -Iapi -Iapi/ev -Icore/public -x c - -o "$scratch/abi.so" \
	-Wl,-soname,"$(objdump -p "$libraries/libweft.so" | awk '$1 == "SONAME" { print $2 }')"
abidw --no-corpus-path --no-comp-dir-path --no-show-locs --no-architecture --no-elf-needed \
	--no-parameter-names --type-id-style hash --out-file "$scratch/now.abi" "$scratch/abi.so"
if [[ ${2:-} == --write ]]; then
	cp "$scratch/now.abi" "$baseline"
	exit
fi

print_allowed_growth >"$scratch/growth"
compare() {
	abidiff --no-default-suppression "$@" "$baseline" "$scratch/now.abi" >"$scratch/report"
}
if ! compare --no-added-syms --suppressions "$scratch/growth"; then
	cat "$scratch/report"
	echo 'BREAK: programs built against the baseline would not work. Undo it; or raise the' \
		"library's major version, and run ./dev abi --write."
	exit 4
elif ! compare --harmless; then
	cat "$scratch/report"
	echo 'ADDITION: old programs still work. Record it with ./dev abi --write.'
	exit 3
fi
echo 'The ABI is that of the baseline.'
