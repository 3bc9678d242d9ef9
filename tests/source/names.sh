#!/usr/bin/env bash
# Each weft_* or WEFT_* name in the manual and the man pages is still in the source.
set -euo pipefail
cd "$(dirname "$0")/../.."

names_in() {
	grep -rohP '\b(weft_[a-z0-9_]*[a-z0-9]|WEFT_[A-Z0-9_]*[A-Z0-9])\b(?!\.h)' "$@" | sort -u
}

unknown=$(comm -23 <(names_in --include '*.md' README.md docs man) \
	<(names_in core reactor mem self shm tcp efa api tools))
[[ -z $unknown ]] || echo "The manual has these, and the source does not: ${unknown//$'\n'/ }"
[[ -z $unknown ]]
