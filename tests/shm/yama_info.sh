#!/usr/bin/env bash
# usage: yama_info.sh WEFT
# `weft info` finds that Yama refuses single copy, and its remedy works.
set -euo pipefail
# shellcheck source=tests/support/skip.sh
. "$(dirname "$0")/../support/skip.sh"
weft=("$1")

grep -qsx 1 /proc/sys/kernel/yama/ptrace_scope || skip 'this needs Yama with a ptrace_scope of 1'
# CAP_SYS_PTRACE overrides it.
((EUID)) || weft=(setpriv --bounding-set -sys_ptrace "$1")

# expect PTRACER PATTERN
expect() {
	local finding
	finding=$(WEFT_TCP_INTERFACES=lo WEFT_PTRACER=$1 "${weft[@]}" info | grep -A1 '^ *single copy ')
	echo "$finding"
	[[ $finding =~ $2 ]] && return
	echo "FAIL: no \"$2\" with WEFT_PTRACER=$1"
	exit 1
}

expect off 'single copy +change .*[Yy]ama'
expect off 'WEFT_PTRACER=parent'
expect parent 'single copy +ok '
expect any 'single copy +ok '
