#!/usr/bin/env bash
# copy_send and copy_receive, in the folder $1, copy a file whole or leave nothing.
# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"

receiver_fails_with() {
	local status=0
	wait "$listener" || status=$?
	((status == 1))
	grep -q "$1" log
	[[ ! -e copy && ! -e copy.part ]]
}

# Starts a copy whose sender stands still at its first word of progress, since that pipe is full.
start_and_hold() {
	rm -f progress
	mkfifo progress
	exec 3<>progress
	dd if=/dev/zero of=progress bs=4096 oflag=nonblock 2>/dev/null || true
	start_listener copy_receive copy
	copy_send original "$name" sesame 2>progress &
	sender=$!
	eventually cmp -s -n 1048576 original copy.part
}

sender_goes_on_and_fails() {
	local status=0
	cat <&3 >/dev/null &
	wait "$sender" || status=$?
	kill $!
	((status == 1))
}

seq 9000000 >numbers
for size in 0 1 1048576 67108865; do
	head -c "$size" numbers >original
	start_listener copy_receive copy
	[[ $(copy_send original "$name" sesame 2>shown) == "$size bytes copied and verified" ]]
	wait "$listener"
	cmp original copy
	((size == 0)) || grep -q '100% by' shown
	rm copy
done
grep -q ' 50% by\| 49% by\| 51% by' shown
head -c 16000000 numbers >original

# None of these disturbs the receiver.
start_listener copy_receive copy
install -m 0 /dev/null unreadable
unprivileged=()
((EUID != 0)) || unprivileged=(setpriv --bounding-set '-dac_override,-dac_read_search')
fails_with 'Permission denied' "${unprivileged[@]}" copy_send unreadable "$name" sesame
fails_with 'No such file' copy_send missing "$name" sesame
fails_with 'not a regular file' copy_send . "$name" sesame
fails_with key copy_send original "$name" wrong
copy_send original "$name" sesame >/dev/null 2>&1
wait "$listener"
cmp original copy
rm copy
fails_with 'No such file' copy_receive missing/copy 127.0.0.1:0

start_and_hold
printf damage | dd of=copy.part conv=notrunc status=none
sender_goes_on_and_fails
receiver_fails_with differs

start_and_hold
kill -KILL "$sender"
receiver_fails_with 'died\|lost'

start_and_hold
kill -KILL "$listener"
sender_goes_on_and_fails

start_and_hold
truncate -s 8000000 original
sender_goes_on_and_fails
receiver_fails_with 'died\|lost'
