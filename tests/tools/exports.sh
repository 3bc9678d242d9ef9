#!/usr/bin/env bash
# The library $1 exports what the headers after it declare, versioned, and nothing else.
set -euo pipefail

declared=$(cat "${@:2}" | tr '\n' ' ' | grep -oE 'WEFT_API [a-z][^(;]*\(' | grep -oE 'weft_[a-z_]+\($' | tr -d '(' | sort)
exported=$(nm -D --defined-only "$1" | awk '$2 != "A" { print $3 }' | sed -n 's/@@WEFT_0$//p; t; p' | sort)
diff <(echo "$declared") <(echo "$exported")
if readelf -d "$1" | grep 'NEEDED.*libev'; then
	exit 1
fi
