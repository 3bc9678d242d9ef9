#!/usr/bin/env bash
# Each call, type, constant and setting that a page names exists, as that kind of thing. A page for
# users may name only what is public; the pages on weft's insides may name any of its source.
# shellcheck disable=SC2016
set -euo pipefail
export LC_ALL=C
cd "$(dirname "$0")/../.."

inside_pages=(docs/architecture.md docs/wire-formats.md)
mapfile -t user_pages < <(printf '%s\n' README.md docs/*.md man/*.md | grep -vxFf <(printf '%s\n' "${inside_pages[@]}"))
public_headers=(api/weft*.h api/ev/weft_ev.h core/public/*.h efa/sim/weft_efasim.h)
folders=(core reactor mem self shm tcp efa api tools)
mapfile -t sources < <(find "${folders[@]}" -name '*.[ch]')
mapfile -t settings < <(grep -ohP '"WEFT_[A-Z_]+", "\K[a-z_]+' core/setting*.c)

# Prints each name as "weft_send(", "struct weft_msg", "enum weft_flag" or the bare word.
uses_in() {
	grep -ohP '\b((struct|enum) )?(weft_[a-z0-9_]*|WEFT_[A-Z0-9_]*)(?![\w]|\.[ch]\b)(\((?!\d\))|\*(?!\*))?' "$@" | sort -u
}

# The same for C without its comments, which could name anything; and each name bare as well.
declared_in() {
	cat "$@" | tr '\n' ' ' | sed -E 's:/\*([^*]|\*+[^*/])*\*+/: :g' | uses_in | sed -E 'p; s/^\w+ |[(*]$//g'
	printf 'WEFT_%s\n' "${settings[@]^^}"
}

faults=0
fault() {
	echo "$(grep -lF -- "$1" "${@:3}" | paste -sd' '): $2"
	faults=$((faults + 1))
}

# Checks the pages from $2 on against the names in $1. "WEFT_REGION_*" stands for any that begin so.
check_names() {
	local name
	while read -r name; do
		[[ $name == *[_*] ]] && grep -q "^${name%\*}" <<<"$1" && continue
		fault "$name" "there is no ${name/%(/()}" "${@:2}"
	done < <(comm -23 <(uses_in "${@:2}") <(sort -u <<<"$1"))
}

check_names "$(declared_in "${public_headers[@]}")" "${user_pages[@]}"
check_names "$(declared_in "${sources[@]}")" "${inside_pages[@]}"

# A setting appears as `name=value`, or as a link to its page. Keywords of the Python package look
# the same, as do Open MPI's `pml` and Dask's `protocol`.
pages=("${user_pages[@]}" "${inside_pages[@]}")
keywords=$(grep -ohP '\b[a-z_]+(?=: [\w |]+ = )' api/python/weft/*.py)
while read -r name; do
	fault "\`$name" "there is no setting $name" "${pages[@]}"
done < <(grep -ohP '`\K[a-z_]+(?==[^`]*`|`\]\(settings\.md)' "${pages[@]}" | sort -u |
	grep -vxFf <(printf '%s\n' "${settings[@]}" "$keywords" pml protocol))

# Any other `two_words`, such as a bare setting, a field or a call without its prefix, is at least a
# word of the source. The exceptions belong to other projects.
words=$(grep -rohIP '\b[a-z][a-z0-9]*_\w+' "${folders[@]}" tests examples .ci dev meson_options.txt | sort -u)
foreign='^(fi|ucp|ibv|efadv|mpi|mca)_|^(efa_nv_peermem|err_handler|max_fragment_length|max_tx_batch|tcp_rmem)$'
while read -r name; do
	fault "\`$name" "$name is no setting, and is nowhere in the source" "${pages[@]}"
done < <(comm -23 <(grep -ohP '`\K[a-z][a-z0-9]*_\w+(?=(\(\))?`)' "${pages[@]}" | grep -vP "$foreign" | sort -u) - <<<"$words")

((faults == 0))
