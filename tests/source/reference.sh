#!/usr/bin/env bash
# docs/api.md is what the headers say today, and has an entry for every call and macro in them.
set -euo pipefail
cd "$(dirname "$0")/../.."

if ! man/reference.sh | diff docs/api.md -; then
	echo 'docs/api.md is stale: run ./dev reference'
	exit 1
fi
diff <(sed -n 's/^### \(.*\)()$/\1/p' docs/api.md | sort) \
	<(grep -ohP '^(WEFT_API|static inline) .*?\Kweft_\w+(?=\()' api/weft*.h api/ev/weft_ev.h |
		sed 's/_sized$//' | sort -u)
diff <(grep -oP '^#define \KWEFT_\w+' docs/api.md | sort) \
	<(grep -ohP '^#define \KWEFT_(?!API )\w+(?=[ (])' api/weft*.h api/ev/weft_ev.h core/public/*.h | sort)
