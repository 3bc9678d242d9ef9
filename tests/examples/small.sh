#!/usr/bin/env bash
# Runs the examples in the folder $1 that need no partner. The README shows two in full.
source_folder=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"

# shellcheck disable=SC2016
sed -n '/^```c$/,/^```$/{/^```/!p}' "$source_folder/README.md" | diff - "$source_folder/examples/hello.c"
# shellcheck disable=SC2016
sed -n '/^```python$/,/^```$/{/^```/!p}' "$source_folder/README.md" | diff - "$source_folder/examples/hello.py"
[[ $(hello) == 'got "hello" with tag 7 over shm-inline' ]]
[[ $(progress_thread) == '64 MiB arrived while the main thread slept' ]]
[[ $(epoll_loop <<<$'one\ntwo') == $'message: one\nmessage: two' ]]
