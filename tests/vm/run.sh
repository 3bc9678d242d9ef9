#!/usr/bin/env bash
# Runs tests on Debian's own kernel under qemu, as an ordinary user, with Yama as Ubuntu sets it.
# The guest has no network device, and sees this host's files but cannot change them.
#
# usage: tests/vm/run.sh BUILD-FOLDER [MESON TEST ARGUMENT...]
# Unless they start with a test's name or have a --suite, it runs the reactor, shm and TCP suites.
# VM_MINUTES is the time limit.
set -euo pipefail
build=$(realpath "${1:?usage: tests/vm/run.sh BUILD-FOLDER [MESON TEST ARGUMENT...]}")
shift
[[ ${1:--} != -* || $* == *--suite* ]] || set -- --suite={reactor,shm,tcp} "$@"
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin:/sbin
unpacked=$PWD/build/vm

unpack_kernel() {
	local package
	rm -rf "$unpacked"
	mkdir -p "$unpacked"
	if ! package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }') ||
		! (cd "$unpacked" && apt-get download -qq "$package" busybox-static); then
		echo "FAIL: cannot fetch Debian's kernel. If the package lists are old, run: apt-get update" >&2
		exit 1
	fi
	dpkg-deb --extract "$unpacked"/busybox-static_*.deb "$unpacked"
	dpkg-deb --extract "$unpacked"/linux-image-*.deb "$unpacked"
	rm "$unpacked"/*.deb
	depmod --basedir "$unpacked" "${package#linux-image-}"
	echo "${package#linux-image-}" >"$unpacked/release"
}

# Prints an initramfs with just enough to mount the host's files.
make_initramfs() {
	local root=$vm/initramfs
	mkdir -p "$root"/{bin,modules,host,changes,root}
	cp "$unpacked/bin/busybox" "$root/bin"
	cp tests/vm/init.sh "$root/init"
	modprobe --dirname "$unpacked" --set-version "$release" --show-depends --all \
		virtio_pci 9pnet_virtio 9p overlay | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
		while read -r module; do
			cp "$module" "$root/modules"
			basename "$module"
		done >"$root/modules/order"
	(cd "$root" && find . | cpio --quiet --create --format newc --owner 0:0)
}

boot() {
	local accelerators=(-accel tcg)
	# A KVM without the processor's support opens, and then takes minutes to unpack the kernel.
	! grep -qwE 'vmx|svm' /proc/cpuinfo || accelerators=(-accel kvm -accel tcg)
	# Emulation copies byte by byte if the guest believes in fast string instructions.
	exec timeout --foreground "${VM_MINUTES:-60}m" qemu-system-x86_64 "${accelerators[@]}" \
		-cpu max,erms=off,fsrm=off,la57=off -smp 2 -m 4G \
		-nodefaults -nic none -display none -serial stdio -no-reboot \
		-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
		-virtfs "local,path=$vm/shared,mount_tag=shared,security_model=none" \
		-kernel "$unpacked/boot/vmlinuz-$release" -initrd "$vm/initramfs.cpio" \
		-append 'console=ttyS0 loglevel=3 panic=-1 no_timer_check mitigations=off cryptomgr.notests'
}

finish() {
	[[ ! ${qemu:-} ]] || kill "$qemu" 2>/dev/null || true
	wait
	rm -rf "$vm"
}

./dev need qemu-system-x86 cpio kmod
[[ -s $unpacked/release ]] || unpack_kernel
release=$(<"$unpacked/release")
# The guest caches files, so build first. This runs no test.
meson test -C "$build" --quiet --logbase vm-build "$@" --wrapper true | sed '/^Ok:/,$d'

vm=$(mktemp -d)
trap finish EXIT
mkdir "$vm/shared"
mkfifo "$vm/console"
source=$PWD modules=$unpacked/lib/modules
{ declare -p source build modules && cat tests/vm/guest.sh; } >"$vm/shared/guest.sh"
make_initramfs >"$vm/initramfs.cpio"
boot <>"$vm/console" &
qemu=$!
until [[ -e $vm/shared/ready ]]; do
	if ! kill -0 "$qemu" 2>/dev/null; then
		echo 'FAIL: the guest did not boot' >&2
		exit 1
	fi
	sleep 0.2
done
# Meson stays on the host, where it starts in a fraction of the time.
VM_FOLDER=$vm VM_PID=$qemu ./dev test-in "$build" --no-rebuild --num-processes 2 --timeout-multiplier 5 \
	--wrapper "'$PWD/tests/vm/in_guest.sh'" "$@"
# Elsewhere that skip is excused, because the tests run here.
if grep -q 'skipped: this needs Yama' "$build"/meson-logs/testlog*.json; then
	echo 'FAIL: the tests did not find Yama in the guest' >&2
	exit 1
fi
