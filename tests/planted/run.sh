#!/usr/bin/env bash
# Plants the bugs of ./bugs in a copy of the source, one at a time; each must fail its test.
# Arguments pick those whose names have one. With --check, it only sees that all still apply.
set -euo pipefail
cd "$(dirname "$0")/../.."
wanted=("${@:-}")
copy=build/planted/source
built=build/planted/build
missed=0
declare -A passes

# A test that hangs has caught its bug too, so the limit is short.
run_test() {
	meson test -C "$built" --timeout-multiplier 0.15 "$1" >build/planted/log 2>&1 </dev/null
}

is_wanted() {
	local part
	for part in "${wanted[@]}"; do
		[[ $bug != *"$part"* ]] || return 0
	done
	return 1
}

try() {
	local text rest
	text=$(<"$copy/$file")
	rest=${text#*"$was"}
	if [[ $rest == "$text" || $rest == *"$was"* ]]; then
		echo "run.sh: \"$bug\" does not apply to exactly one place in $file" >&2
		exit 1
	fi
	is_wanted || return 0
	if [[ ! ${passes[$test]:-} ]] && ! run_test "$test"; then
		echo "run.sh: $test fails with no bug planted" >&2
		exit 1
	fi
	passes[$test]=yes
	printf '%s%s%s\n' "${text%%"$was"*}" "$now" "$rest" >"$copy/$file"
	if run_test "$test"; then
		echo "MISSED  $bug"
		missed=$((missed + 1))
	elif grep -qE '^Fail: +[1-9]' build/planted/log; then
		echo "caught  $bug"
	elif grep -qE '^Timeout: +[1-9]' build/planted/log; then
		echo "hangs   $bug"
	else
		cat build/planted/log >&2
		exit 1
	fi
	printf '%s\n' "$text" >"$copy/$file"
}

if [[ ${wanted[0]} == --check ]]; then
	copy=.
else
	rm -rf "$copy"
	mkdir -p "$copy"
	tar -c --exclude=./build --exclude=./.git . | tar -x -m -C "$copy"
	[[ -f $built/build.ninja ]] || meson setup -Dtests=enabled -Ddebug=false "$built" "$copy" >/dev/null
fi
while IFS= read -r line; do
	value=${line#*:}
	printf -v value '%b' "${value# }"
	case $line in
	bug:*) bug=$value ;;
	in:*) file=$value ;;
	was:*) was=$value ;;
	now:*) now=$value ;;
	test:*)
		test=$value
		try
		;;
	esac
done <tests/planted/bugs
((missed == 0))
