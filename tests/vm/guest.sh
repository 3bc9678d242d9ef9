# shellcheck shell=bash disable=SC2154
# Sets the guest up as a distribution would, and runs each job that the console names.
# run.sh has set source, build and modules.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run/home
user=4242

mkdir -p /lib/modules
mount --bind "$modules" /lib/modules
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
modprobe tun
chmod 666 /dev/net/tun
ip link set lo up
ulimit -Hn 524288
echo 1 >/proc/sys/kernel/yama/ptrace_scope

echo "tester:x:$user:$user::$HOME:/bin/sh" >>/etc/passwd
install -d -o "$user" "$HOME"
# The checkout may lie in a home folder that is closed to others.
for folder in "$source" "$build"; do
	while [[ $folder ]]; do
		chmod o+rx "$folder"
		folder=${folder%/*}
	done
done

# The job is a folder that in_guest.sh has made.
run_job() {
	local status=0
	setpriv --reuid "$user" --regid "$user" --clear-groups bash -c "$(<"$1/command")" \
		</dev/null >"$1/stdout" 2>"$1/stderr" || status=$?
	echo "$status" >"$1/status"
}

echo "Linux $(uname -r), kernel.yama.ptrace_scope=$(</proc/sys/kernel/yama/ptrace_scope), uid $user"
stty -echo
touch /run/shared/ready
# Without job control, a job would start with SIGINT ignored.
set -m
while read -r job; do
	run_job "/run/shared/$job" &
	disown
done
