#!/usr/bin/env bash
# Each folder includes only what docs/architecture.md allows it.
set -euo pipefail
cd "$(dirname "$0")/../.."
public='core/public/weft_types.h|api/weft.h|api/weft_memory.h|api/weft_server.h|api/ev/weft_ev.h'

# Prints a pattern for the files of ours that the file $1 may include.
allowed_for() {
	case $1 in
	core/public/*) echo 'core/public/.*' ;;
	core/base/*) echo 'core/(base|public)/.*' ;;
	core/rma/*) echo 'core/.*' ;;
	core/*) echo 'core/((base|public)/)?[^/]*' ;;
	reactor/*) echo '(core|reactor)/.*' ;;
	mem/*) echo '(core|reactor|mem)/.*' ;;
	efa/sim/*) echo 'efa/sim/.*' ;;
	tcp/*) echo '(core|reactor|mem|tcp)/.*' ;;
	self/* | shm/* | efa/*) echo "(core|reactor|mem)/.*|${1%%/*}/[^/]*" ;;
	api/weft*.h) echo "$public" ;;
	api/ev/* | api/ofi/* | api/ompi/* | api/python/*) echo "$public|${1%/*}/.*" ;;
	api/*) echo '(core|reactor|mem)/.*|(api|self|shm|tcp|efa)/[^/]*' ;;
	tools/efa/*) echo "$public|tools/.*|efa/sim/weft_efasim.h" ;;
	tools/* | examples/*) echo "$public|${1%%/*}/.*" ;;
	esac
}

# Each place where a compiler of ours may look, after the including file's own folder.
search_path=(. api core/public api/ev efa/sim tools/bench tests/support)
checked=0 faults=0
while read -r file name; do
	for folder in "${file%/*}" "${search_path[@]}"; do
		[[ -f $folder/$name ]] || continue
		included=$folder/$name
		[[ $included != *..* ]] || included=$(realpath --relative-to . "$included")
		checked=$((checked + 1))
		if [[ ! ${included#./} =~ ^($(allowed_for "$file"))$ ]]; then
			echo "$file may not include ${included#./}"
			faults=$((faults + 1))
		fi
		break
	done
done < <(grep -rE --include '*.[ch]' '^\s*#\s*include' core reactor mem self shm tcp efa api tools examples |
	sed -E 's/:[^"<]*["<]([^">]*).*/ \1/')
((checked > 0 && faults == 0))
