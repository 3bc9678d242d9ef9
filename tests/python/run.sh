#!/usr/bin/env bash
# usage: run.sh PYTHON ARGUMENT...
# Runs pytest in a network of its own, since Dask listens on every address.
set -euo pipefail
[[ ${TEST_ISOLATED:-} ]] || TEST_ISOLATED=1 exec unshare -rn "$0" "$@"
PATH=$PATH:/usr/sbin:/sbin ip link set lo up

export PYTHONDONTWRITEBYTECODE=1
# malloc counts what its threads' caches hold as in use, which would look like a leak.
export GLIBC_TUNABLES=${GLIBC_TUNABLES:+$GLIBC_TUNABLES:}glibc.malloc.tcache_count=0
PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$(realpath "$(dirname "$0")/../support")
export PYTHONPATH
# The interpreter was built without the sanitizer. It leaves much unfreed at its exit, and expects
# an allocation that is too large to fail.
if [[ ${SANITIZER_RUNTIME:-} ]]; then
	export LD_PRELOAD=$SANITIZER_RUNTIME PYTHONMALLOC=malloc
	# That timeout has a thread, and the sanitizers do not support a fork while one runs.
	set -- "$@" -o faulthandler_timeout=0
	export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}detect_leaks=0:allocator_may_return_null=1
	# With the default of 256 MB, each fork is slow.
	ASAN_OPTIONS+=:quarantine_size_mb=16
fi
# A sanitizer writes its report to the descriptor, and ends the process.
exec "$1" -m pytest -p pytest_report --verbose --capture=sys "${@:2}"
