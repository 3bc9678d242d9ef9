#!/usr/bin/env bash
# The `weft` command, as a user runs it. $1 is the program, and $2 one that prints its address.
set -euo pipefail
export WEFT_TCP_INTERFACES=lo
weft=$1

fail() {
	echo "FAIL: $*" >&2
	exit 1
}

# expect STATUS PATTERN COMMAND...
expect() {
	local wanted=$1 pattern=$2 status=0 output
	shift 2
	output=$("$@" 2>&1) || status=$?
	((status == wanted)) || fail "$* exited with $status: $output"
	grep -qE -- "$pattern" <<<"$output" || fail "$* did not print $pattern: $output"
}

# expect_json FILTER ARGUMENT...
expect_json() {
	local filter=$1
	shift
	"$weft" bench --json "$@" | jq -e ".format == 1 and ($filter)" >/dev/null || fail "bench $*: $filter"
}

expect 0 '^weft [0-9]+\.' "$weft" --version
expect 0 'usage: weft bench' "$weft" bench --help
expect 2 'usage' "$weft"
expect 2 'unknown command "fly"' "$weft" fly
expect 2 'unknown option "--fast"' "$weft" bench --fast
expect 2 'unknown test "luck"' "$weft" bench luck
expect 2 '"8x" is not a message size' "$weft" bench --sizes 1,8x
expect 2 'needs a value' "$weft" bench --sizes
expect 2 'multiple of 64k' "$weft" bench efa --bulk 100k
expect 2 'positive' "$weft" bench --time -1

expect 0 'shm +available' "$weft" info
expect 0 'WEFT_SPIN=1ms \(default 50us\)' env WEFT_SPIN=1ms "$weft" info
expect 0 'shm +unavailable: the transports setting' env WEFT_TRANSPORTS=self "$weft" info
expect 0 'back end: epoll, because' env WEFT_BACKEND=epoll "$weft" info
expect 0 'single copy +(ok|change) ' "$weft" info
expect 0 'single copy +change +.*single_copy setting is off' env WEFT_SINGLE_COPY=off "$weft" info
expect 0 'io_uring +change +the backend setting' env WEFT_BACKEND=epoll "$weft" info
expect 0 'descriptors +change +100 ' prlimit --nofile=100 "$weft" info
expect 0 'memlock +[a-z]+ +64 KiB' prlimit --memlock=65536 "$weft" info
expect 0 'EFA +absent +the transports setting' env WEFT_TRANSPORTS=shm "$weft" info
expect 0 'CUDA +(ok|absent) +[A-Za-z]' "$weft" info
expect 1 'WEFT_LOG: bad value "loud"' env WEFT_LOG=loud "$weft" info
expect 1 'WEFT_LOG: bad value "loud"' env WEFT_LOG=loud "$weft" bench
expect 2 'unknown option "--xml"' "$weft" info --xml
expect 0 'ulimit -n hard' prlimit --nofile=100:2000 "$weft" info
expect 0 'Raise the hard limit: nofile' prlimit --nofile=100 "$weft" info

# Each text of the JSON is in the table too, and each of the table's checks and settings in the JSON.
table=$(WEFT_BACKEND=epoll "$weft" info) json=$(WEFT_BACKEND=epoll "$weft" info --json)
while read -r text; do
	[[ $table == *"$text"* ]] || fail "weft info lacks $text"
done < <(jq -r '.. | strings | split("); ")[]' <<<"$json")
jq -e --argjson settings "$(grep -c '^  WEFT_' <<<"$table")" '.format == 1 and .backend == "epoll" and
	(.settings | length) == $settings and (.transports | length) == 4 and
	[.checks[].name] == ["single copy", "io_uring", "EFA", "memlock", "descriptors", "CUDA"]' \
	<<<"$json" >/dev/null || fail "weft info --json: $json"
expect 1 '"error": "WEFT_LOG: bad value .u0022loud' env WEFT_LOG=loud "$weft" info --json

# Text from outside neither starts a line nor drives a terminal.
evil=$'a\nb\e[2J\x9b' escaped='a\\x0ab\\x1b\[2J\\x9b'
expect 2 "unknown command \"$escaped\"" "$weft" "$evil"
expect 2 "unknown option \"--$escaped\"" "$weft" bench "--$evil"
expect 1 "\"$escaped\" is not host:port" "$weft" ping "$evil"
expect 1 "^  WEFT_EFA_DEVICE=$escaped " env WEFT_EFA_DEVICE="$evil" "$weft" info
expect 1 '"value": "a.u000ab.u001b\[2J.u009b"' env WEFT_EFA_DEVICE="$evil" "$weft" info --json
expect 0 "unknown setting WEFT_$escaped is" env "WEFT_$evil=1" "$weft" info
expect 0 "tcp +unavailable: .*=$escaped" env WEFT_TCP_INTERFACES="$evil" "$weft" info

expect 0 '^ +4096 .* shm-inject$' "$weft" bench --sizes 4KiB --time 2
expect_json '.verified and [.rows[].bytes] == [0, 41, 1048576] and all(.rows[];
	.latency_p99_ns >= .latency_median_ns and .latency_median_ns > 0 and .messages_per_s > 0)' \
	--verify --sizes '0, 41,1M' --time 2
expect_json '.rows | length == 1' --completions --sizes 8 --time 2
expect_json '[.rows[].protocol] == ["shm-ipc"]' --mappable --verify --sizes 1M --time 2
expect_json '.rows | length == 4 and all(.ns > 0)' access --time 2
expect_json '.rows | length == 6 and all(.ratio_target_busy > 0)' scatter --count 1
expect_json '.rows | length == 6 and all(.protocol == "shm-mapped")' pages --count 1 --mappable
expect_json '.rows[-1].cycles == 50 and .rows[-1].descriptors == .rows[1].descriptors' cycles --count 50
expect_json '.rows | length == 9 and all(.turns > 0)' turns --count 2M
expect_json '.rows | length > 1 and all(.ns_per_match > 0)' matching --count 100
expect_json '.rows | length >= 3 and all(.cpu_percent >= 0)' idle --time 20
expect_json '.rows | length >= 2 and all(.ratio > 0)' wake --count 20
expect_json '.rows | length == 2 and all(.ratio > 0)' crowd --count 50
expect_json '.rows[0].messages == 2000' pauses --count 2000
if "$weft" bench --help | grep -q '^  libev'; then
	expect_json '.rows[0].ratio > 0' libev --count 200
fi
# A sanitizer's allocator does not tell how much is in use.
measured='.value > 0'
[[ $(ldd "$weft") != *lib[at]san* ]] || measured+=' or .unit == "B each"'
expect_json ".rows | length == 8 and all($measured)" scale --count 4 --time 1
for transport in shm tcp; do
	expect_json '.rows | length == 14 and [.[:2][].value] == [130, 1300] and all(.value >= 0)' \
		endings --count 130 --transport $transport
done
expect_json '.rows[0].connections == 5' connections --count 5 --time 1
expect_json '.rows | length == 2 and all(.clients == 5 and .cpu_us > 0)' clients --count 5 --time 1
expect_json '[.rows[].protocol] == ["tcp-eager", "tcp-rendezvous"]' --transport tcp --verify --sizes 8,1M --time 2
expect 1 'bad value "pigeon"' "$weft" bench --transport pigeon

expect 1 'give a key' "$weft" bench --listen 0.0.0.0:0
expect 2 'HOST:PORT' "$weft" ping
expect 1 'is not host:port' "$weft" ping nowhere
coproc listener { exec "$weft" bench --listen 127.0.0.1:0 --key sesame; }
pid=$!
trap 'kill "$pid" 2>/dev/null || true' EXIT
read -r _ _ _ port <&"${listener[0]}"
expect 0 'answers over shm' "$weft" ping --key sesame "127.0.0.1:$port"
# A container's probe inherits the server's environment, whose port is taken.
expect 0 'answers over shm' env WEFT_TCP_PORTS="$port" "$weft" ping --key sesame "127.0.0.1:$port"
expect 0 'tcp +available' env WEFT_TCP_PORTS="$port" "$weft" info
expect 1 'WEFT_TCP_PORTS: bad value' env WEFT_TCP_PORTS=many "$weft" info
expect 1 'refused the key' env WEFT_TCP_PORTS="$port" "$weft" bench --connect "127.0.0.1:$port"
expect 0 "answers over tcp at 127.0.0.1:$port" env WEFT_TRANSPORTS=tcp "$weft" ping --key sesame "127.0.0.1:$port"
expect 0 "^127.0.0.1:$port answers" "$weft" ping --key sesame " 127.0.0.1:$port "$'\r\n'
expect 0 '^not encrypted' env WEFT_TRANSPORTS=tcp "$weft" ping --key sesame "127.0.0.1:$port"
if [[ $("$weft" info) != *'no TLS, since this weft was built without'* ]]; then
	expect 0 'tcp +available: TLS always, by ' env WEFT_ENCRYPTION=required "$weft" info
	expect 0 '^encrypted: tls-psk, TLS_AES_128' env WEFT_TRANSPORTS=tcp WEFT_ENCRYPTION=required \
		"$weft" ping --key sesame "127.0.0.1:$port"
fi
expect 1 'refused the key' "$weft" ping --key guess "127.0.0.1:$port"
expect 1 'refused the key' "$weft" bench --connect "127.0.0.1:$port"
expect_json '.verified and [.rows[].protocol] == ["tcp-eager", "tcp-rendezvous"]' \
	--connect "127.0.0.1:$port" --key sesame --transport tcp --verify --sizes 8,1M --time 2
wait "$pid"

coproc addressed { exec "$2"; }
pid=$!
read -r address <&"${addressed[0]}"
expect 0 '^the address answers over shm' "$weft" ping "  $address "$'\r\n'
expect 0 '^the address answers over tcp' env WEFT_TRANSPORTS=tcp "$weft" ping "${address^^}"
expect 1 'address' "$weft" ping "${address:0:100}"
