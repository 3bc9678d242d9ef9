#!/usr/bin/env bash
# Runs the examples, whose programs are the arguments.
set -euo pipefail
export WEFT_TCP_INTERFACES=lo
declare -A program
for path in "$@"; do
	program[$(basename "$path")]=$path
done

[[ $("${program[hello]}") == 'got "hello" with tag 7 over shm-inline' ]]
[[ $("${program[progress_thread]}") == '64 MiB arrived while the main thread slept' ]]
[[ $("${program[epoll_loop]}" <<<$'one\ntwo') == $'message: one\nmessage: two' ]]

if [[ -v program[ev_server] ]]; then
	coproc server { exec "${program[ev_server]}"; }
	pid=$!
	trap 'kill "$pid" 2>/dev/null || true' EXIT
	read -r address <&"${server[0]}"
	[[ $("${program[ev_client]}" "$address" 'warp and weft') == 'WARP AND WEFT' ]]
	[[ $("${program[ev_client]}" "$address" again) == AGAIN ]]
	kill -TERM "$pid"
	wait "$pid"
fi
