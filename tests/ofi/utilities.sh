#!/usr/bin/env bash
# libfabric's own fi_info and fi_pingpong. $1 is the build folder.
set -euo pipefail
# shellcheck source=tests/mpi/jobs.sh
. "$(dirname "$0")/../mpi/jobs.sh"
isolate "$0" "$@"
use_build "$1"
eval "$("$weft" run --print)"
export FI_LOG_LEVEL=trace FI_LOG_PROV=weft

[[ $(nm -D --defined-only "$1/api/ofi/libweft-fi.so" | awk '{ print $3 }') == fi_prov_ini ]] ||
	fail 'the provider exports more than its entry point'

# One entry: no utility provider has layered itself on top.
[[ $(fi_info 2>/dev/null | grep '^provider:') == 'provider: weft' ]] || fail "$(fi_info 2>&1)"
logged fi_info -v -t FI_EP_RDM -c 'FI_TAGGED|FI_DIRECTED_RECV|FI_RMA|FI_ATOMIC'
expect_output 'inject_size: 4096'
logged fi_info -g WEFT
expect_output FI_WEFT_KEY
if FI_LOG_LEVEL=info fi_info -c FI_HMEM >"$log" 2>&1; then
	[[ $(/sbin/ldconfig -p) == *libcuda.so.1* ]] || fail 'it offers FI_HMEM without a driver'
else
	expect_output 'refused: caps has FI_HMEM, and (libcuda.so.1 cannot|this weft was built without)'
fi

for transport in shm tcp; do
	for mode in msg tagged; do
		export WEFT_TRANSPORTS=$transport
		pingpong=(fi_pingpong -p weft -e rdm -m "$mode" -I 20 -c)
		timeout 100 "${pingpong[@]}" >"$scratch/server" 2>&1 &
		server=$!
		while [[ -z $(ss -Hltn 'sport = 47592') ]]; do
			kill -0 "$server" 2>/dev/null || fail "the server ended: $(<"$scratch/server")"
			sleep 0.05
		done
		logged "${pingpong[@]}" 127.0.0.1
		wait "$server" || fail "the server failed: $(<"$scratch/server")"
		expect_output '^1m +20 +=20'
		expect_traffic "$transport=120"
		expect_output "weft traffic: received $transport="
	done
done
