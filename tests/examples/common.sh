# shellcheck shell=bash
# Shared by the tests of the examples: a scratch folder to work in, and no process left behind.
set -euo pipefail
export WEFT_TCP_INTERFACES=lo LC_ALL=C
examples=$(realpath "$1")
scratch=$(mktemp -d)
PATH=$examples:$PATH
cd "$scratch"

clean_up() {
	jobs -p | xargs -r kill -KILL 2>/dev/null || true
	rm -rf "$scratch"
}
trap clean_up EXIT
set -E
trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2' ERR

# Tries the command until it succeeds. The test's own timeout ends a wait that is in vain.
eventually() {
	until "$@" 2>/dev/null; do
		sleep 0.02
	done
}

# The command must exit with 1, and its message must match $1.
fails_with() {
	local status=0
	"${@:2}" 2>complaint || status=$?
	((status == 1)) && grep -q "$1" complaint && return
	echo "${*:2} exited with $status, and not with '$1': $(<complaint)" >&2
	return 1
}

# Starts the command, which writes to `log`. Sets `listener` to its pid, and `name` to its place.
# shellcheck disable=SC2034
start_listener() {
	: >log
	"$@" 127.0.0.1:0 sesame >>log 2>&1 &
	listener=$!
	eventually grep -q '^listening' log
	name=127.0.0.1:$(sed -n 's/^listening at port //p' log)
}
