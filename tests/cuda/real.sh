#!/usr/bin/env bash
# Runs the GPU suites of the build folder $1 on the machine's own driver, and measures bandwidth.
# Further arguments are the profiles to test, instead of all.
set -euo pipefail
programs=$1/tests/cuda
shift
(($#)) || set -- shm shm-sar tcp

if [[ ! -x $programs/cuda-bandwidth ]]; then
	echo "./dev gpu: nothing was run: weft was built without CUDA. If cuda.h is not in /usr/local/cuda/include," \
		"run ./dev build build -Dgpu_include=FOLDER" >&2
	exit 1
fi
found=$("$programs/cuda-bandwidth" the_gpu_is_named 2>&1 || true)
if ! grep '^device 0: ' <<<"$found"; then
	echo "./dev gpu: nothing was run: $(sed -n 's/^skipped: //p' <<<"$found" | grep . || echo "$found")" >&2
	exit 1
fi

passed=0 skipped=0 failed=0
run() {
	local profile=$1 suite=$2 output
	if ! output=$(TEST_PROFILE=$profile "$programs/cuda-$suite" 2>&1); then
		failed=$((failed + 1))
		echo "$output"
	fi
	echo "$suite on $profile: $(grep -c '^\[       OK \]' <<<"$output" || true) passed"
	grep '^skipped: ' <<<"$output" | sort -u || true
	passed=$((passed + $(grep -c '^\[       OK \]' <<<"$output" || true)))
	skipped=$((skipped + $(grep -c '^skipped: ' <<<"$output" || true)))
}

for profile in shm tcp; do
	output=$(TEST_PROFILE=$profile "$programs/cuda-bandwidth" bandwidth 2>&1) || failed=1
	grep 'GB/s' <<<"$output" || echo "$output"
done

for profile; do
	for suite in messages rma ending errors extents guest waking mix; do
		run "$profile" "$suite"
	done
	[[ $profile == tcp ]] || run "$profile" caches
	[[ $profile == tcp ]] || run "$profile" imports
done
echo "$passed tests passed, $skipped skipped, $failed programs failed"
((!failed))
