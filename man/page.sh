#!/usr/bin/env bash
# With the lowdown $1, prints the Markdown in $2 as the man page $3 of weft's version $4.
set -euo pipefail

as_man_page() {
	if [[ $2 == *.3 ]]; then
		printf '# NAME\n\nweft - the calls and types of the weft library\n'
		sed '1,3d; s/^##/#/' "$1"
	else
		cat "$1"
	fi
}

as_man_page "$2" "$3" | "$1" -s -Tman --out-no-smarty --parse-no-intraemph \
	-M "title=${3%.*}" -M "section=${3##*.}" -M "source=weft $4" -M 'date= '
