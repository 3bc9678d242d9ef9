# shellcheck shell=bash
# Reporting what did not run. For other scripts to source.
excused_skips=$(realpath "$(dirname "${BASH_SOURCE[0]}")/excused-skips")

# With TEST_STRICT, which .ci/run sets, this fails unless the file above has the reason.
report_skip() {
	echo "skipped: $*"
	[[ ${TEST_STRICT:-} ]] || return 0
	grep -qxFf <(grep -v '^#\|^$' "$excused_skips") <<<"$*" && return
	echo "FAIL: TEST_STRICT allows no skip but those in tests/support/excused-skips" >&2
	return 1
}

# Ends a test as skipped.
skip() {
	report_skip "$@" || exit 1
	exit 77
}
