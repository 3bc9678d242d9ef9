#!/usr/bin/env bash
# Meson's wrapper: runs a test's command in the guest that run.sh has booted.
set -euo pipefail
job=$(mktemp -d "$VM_FOLDER/shared/XXXXXX")

# Also when Meson's time limit ends this.
trap 'cat "$job/stdout"; cat "$job/stderr" >&2' EXIT
touch "$job"/{stdout,stderr}
{
	# Only what Meson and the user set for tests: the rest describes the host.
	for name in "${!TEST_@}" "${!WEFT_@}" "${!FI_@}" "${!MALLOC_@}" LD_LIBRARY_PATH PYTHONPATH; do
		[[ ! -v $name ]] || printf 'export %s=%q\n' "$name" "${!name}"
	done
	printf 'cd %q && exec' "$PWD"
	printf ' %q' "$@"
} >"$job/command"
echo "${job##*/}" 1<>"$VM_FOLDER/console"

until [[ -s $job/status ]]; do
	if ! kill -0 "$VM_PID" 2>/dev/null; then
		echo 'FAIL: the guest crashed, or reached its time limit (VM_MINUTES)' >&2
		exit 1
	fi
	sleep 0.2
done
exit "$(<"$job/status")"
