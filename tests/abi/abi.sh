#!/usr/bin/env bash
# Compares the ABI of the build in $1 with the baseline; or, if $2 is --write, rewrites that.
# Each release's own baseline must hold too, so that a rewrite cannot hide a break.
# Exits with 0 if they are the same, 3 for mere additions, and 4 if old programs would break.
set -euo pipefail
export LC_ALL=C
libraries=$(realpath "$1")/api
cd "$(dirname "$0")/../.."
baseline=tests/abi/baseline.abi
headers=(api/weft.h api/weft_memory.h api/weft_server.h core/public/weft_types.h api/ev/weft_ev.h)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The libraries' own debug information has private types, varies with the optimiser, and lacks
# constants. So abidw reads a stand-in: a variable for each exported call, public type and limit.
print_stand_in() {
	echo '#include <weft_ev.h>'
	nm -D --defined-only "$libraries/libweft.so" "$libraries/libweft-ev.so" |
		sed -nE 's/.* T (\w+)@+(\w+)$/__typeof__(\1) *\1_in_\2;/p'
	sed -nE '/^#define WEFT_VERSION_/d
		s/^(struct|enum) (weft_\w+) \{.*/\1 \2 *\1_\2;/p
		s/^#define (WEFT_\w+) +[0-9(U].*/enum \1_is { \1_value = \1 } \1_constant;/p' "${headers[@]}"
}

# A struct that is passed with its size may grow. This cuts each back to its size in $1, since
# abidiff's own suppression for growth hides other changes to that struct as well.
print_without_growth() {
	local growing
	growing=$(cat "${headers[@]}" | tr -s '\n\t ' ' ' | grep -oP 'struct \Kweft_\w+(?= \*\w+, size_t size)' | paste -sd '|')
	awk -F "'" -v OFS="'" -v growing="^($growing)$" '
		/<class-decl/ && $2 ~ growing {
			if (FNR == NR)
				old_size[$2] = $4
			else if ($2 in old_size && $4 > old_size[$2])
				limit = $4 = old_size[$2]
		}
		/<data-member/ { is_new = limit && $4 >= limit }
		FNR != NR && !is_new
		/<\/data-member/ { is_new = 0 }
		/<\/class-decl/ { limit = 0 }' "$1" "$scratch/now.abi"
}

print_stand_in | gcc -g -shared -fPIC -nostdlib -Iapi -Iapi/ev -Icore/public -x c - -o "$scratch/abi.so" \
	-Wl,-soname,"$(objdump -p "$libraries/libweft.so" | awk '$1 == "SONAME" { print $2 }')"
abidw --no-corpus-path --no-comp-dir-path --no-show-locs --no-architecture --no-elf-needed \
	--no-parameter-names --type-id-style hash --out-file "$scratch/now.abi" "$scratch/abi.so"
if [[ ${2:-} == --write ]]; then
	cp "$scratch/now.abi" "$baseline"
	exit
fi

# $1 is a baseline, and $2 what to call it.
refuse_break() {
	print_without_growth "$1" >"$scratch/cut.abi"
	abidiff --no-default-suppression --no-added-syms "$1" "$scratch/cut.abi" >"$scratch/report" && return
	cat "$scratch/report"
	echo "BREAK: programs built against $2 would not work."
	exit 4
}

while read -r release; do
	git show "$release:$baseline" >"$scratch/released.abi"
	refuse_break "$scratch/released.abi" "the release $release"
done < <(grep -v '^#' tests/compat/releases)
refuse_break "$baseline" 'the baseline'
if ! abidiff --no-default-suppression --harmless "$baseline" "$scratch/now.abi" >"$scratch/report"; then
	cat "$scratch/report"
	echo 'ADDITION or renaming: built programs still work. Record it with ./dev abi --write.'
	exit 3
fi
echo "The ABI is that of the baseline, and breaks no release's."
