#!/usr/bin/env bash
# ev_server, in the folder $1, answers many clients while others die in mid-request.
# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"

line_of() {
	head -c "$1" /dev/zero | tr '\0' w
	echo
}

have_gone() {
	(($(grep -c '^a client has gone' log) == $1))
}

{ echo 'warp and weft' && line_of 5000 && line_of 1048575 && echo last; } >requests
tr '[:lower:]' '[:upper:]' <requests >answers
line_of 1000000 >large
start_listener ev_server

# These die while the service is stopped, so it finds requests that are half sent or unanswered.
victims=()
for request in large requests; do
	mkfifo "$request.in"
	ev_client "$name" sesame <"$request.in" >"$request.out" &
	victims+=($!)
done
exec 3>large.in 4>requests.in
echo first | tee /dev/fd/3 >&4
eventually grep -q FIRST large.out
eventually grep -q FIRST requests.out
kill -STOP "$listener"
echo small >&4
cat large >&3
kill -KILL "${victims[@]}"
wait "${victims[@]}" 2>/dev/null || true
kill -CONT "$listener"
eventually have_gone 2

# These are stopped at any point of a stream of large requests, and die only after the rest are done.
victims=()
for client in {1..4}; do
	while cat large; do :; done 2>/dev/null | ev_client "$name" sesame >"stream.$client" &
	victims+=($!)
	eventually test -s "stream.$client"
	kill -STOP $!
done
crowd=()
for client in {1..20}; do
	ev_client "$name" sesame <requests >"answers.$client" &
	crowd+=($!)
done
for client in {1..20}; do
	wait "${crowd[client - 1]}"
	cmp answers "answers.$client"
done
kill -KILL "${victims[@]}"
eventually have_gone 26
tail -n 1 log | grep -q ' 0 remain'

{ line_of 1048576 && echo after; } >too_long
fails_with refused ev_client "$name" sesame <too_long >out
[[ $(<out) == AFTER ]]
fails_with key ev_client "$name" wrong <requests

# One is still connected when the service ends.
mkfifo last.in
ev_client "$name" sesame <last.in >last.out 2>&1 &
last=$!
exec 3>last.in
echo here >&3
eventually grep -q HERE last.out
kill -TERM "$listener"
wait "$listener"
have_gone 28
echo again >&3
fails_with closed eval "wait $last || { cat last.out >&2; false; }"
