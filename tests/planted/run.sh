#!/usr/bin/env bash
# Plants the bugs of ./bugs in a copy of the source, one at a time; each must fail its test.
#   run.sh [PART...]       all of them, or those whose names have one of the parts
#   run.sh --rotate COUNT  that many, chosen by the number of commits, so that each gets its turn
#   run.sh --check         none: it only sees that all still apply
set -euo pipefail
cd "$(dirname "$0")/../.."
copy=build/planted/source
built=build/planted/build
log=build/planted/log
declare -A bugs seconds_unplanted
total=0

fail() {
	echo "run.sh: $*" >&2
	exit 1
}

# Fills bugs[NUMBER,FIELD]. `only` and `hangs` are optional: a filter for the tests inside the
# program, and why the bug shows as a hang.
read_bugs() {
	local line value
	while IFS= read -r line; do
		case $line in
		'' | '#'*) continue ;;
		bug:*) total=$((total + 1)) ;;
		in:* | was:* | now:* | test:* | only:* | hangs:*) ;;
		*) fail "tests/planted/bugs has a line that is no field: $line" ;;
		esac
		value=${line#*:}
		printf -v value '%b' "${value# }"
		bugs[$((total - 1)),${line%%:*}]=$value
	done <tests/planted/bugs
}

# Prints the file of bug $1 with the bug in it.
planted_text() {
	local file=${bugs[$1,in]} was=${bugs[$1,was]} text rest
	text=$(<"$file")
	rest=${text#*"$was"}
	[[ $rest != "$text" && $rest != *"$was"* ]] ||
		fail "\"${bugs[$1,bug]}\" does not apply to exactly one place in $file"
	printf '%s%s%s\n' "${text%%"$was"*}" "${bugs[$1,now]}" "$rest"
}

# Builds what the test of bug $1 needs, and runs it for at most $2 seconds. Sets $outcome and
# $seconds. The program ends at its first failure, so that a later hang cannot hide that.
run_test() {
	local only=${bugs[$1,only]:-} results
	rm -f "$built"/meson-logs/testlog*
	CMOCKA_TEST_ABORT=1 meson test -C "$built" --print-errorlogs --wrapper "timeout -k 5 $2" \
		${only:+"--test-args=$only"} "${bugs[$1,test]}" >"$log" 2>&1 </dev/null || true
	results=("$built"/meson-logs/testlog*.json)
	[[ -s ${results[0]} ]] ||
		fail "\"${bugs[$1,test]}\" does not build, or is no test: $(tail -n 30 "$log")"
	read -r outcome seconds < <(jq -r '
		if .result == "OK" then "passes"
		elif .result == "SKIP" then "skips"
		elif .result == "TIMEOUT" or .returncode == 124 or
			(.stdout + .stderr | test("rank [0-9]+: it hung")) then "hangs"
		else "fails" end + " \(.duration | ceil)"' "${results[0]}")
}

# Shows that the test passes without bug $1, and fails with it. Counts it in $missed otherwise.
try() {
	local name=${bugs[$1,bug]} file=${bugs[$1,in]} test="${bugs[$1,test]} ${bugs[$1,only]:-}"
	local limit=120 began=$SECONDS verdict=MISSED
	if [[ ! ${seconds_unplanted[$test]:-} ]]; then
		run_test "$1" 600
		[[ $outcome == passes ]] || fail "$test $outcome with no bug planted: $(tail -n 30 "$log")"
		seconds_unplanted[$test]=$seconds
	fi
	[[ ! ${bugs[$1,hangs]:-} ]] || limit=$((10 + 2 * ${seconds_unplanted[$test]}))
	planted_text "$1" >"$copy/$file"
	# A race need not show in every run.
	for _ in 1 2 3; do
		run_test "$1" "$limit"
		[[ $outcome == passes ]] || break
	done
	cp "$file" "$copy/$file"
	if [[ $outcome == fails || ($outcome == hangs && ${bugs[$1,hangs]:-}) ]]; then
		verdict=caught
	else
		missed=$((missed + 1))
	fi
	echo "$verdict  $name: ${test% } $outcome ($((SECONDS - began)) s)"
}

read_bugs
for ((bug = 0; bug < total; bug++)); do
	planted_text "$bug" >/dev/null
done

chosen=()
case ${1:-} in
--check) exit ;;
--rotate)
	# Far apart in the file, since neighbours are alike.
	commits=$(git rev-list --count HEAD)
	for ((i = 0; i < $2; i++)); do
		chosen+=($(((commits + i * total / $2) % total)))
	done
	;;
*)
	for part in "${@:-}"; do
		before=${#chosen[@]}
		for ((bug = 0; bug < total; bug++)); do
			[[ ${bugs[$bug,bug]} != *"$part"* ]] || chosen+=("$bug")
		done
		((${#chosen[@]} > before)) || fail "no bug's name has \"$part\""
	done
	;;
esac

rm -rf "$copy"
mkdir -p "$copy"
tar -c --exclude='./build*' --exclude=./.git . | tar -x -m -C "$copy"
# At this level the library builds quickly, and the provider without link-time optimisation.
[[ -f $built/build.ninja ]] ||
	meson setup -Dtests=enabled -Doptimization=1 -Ddebug=false "$built" "$copy" >/dev/null
missed=0
for bug in "${chosen[@]}"; do
	try "$bug"
done
((missed == 0))
