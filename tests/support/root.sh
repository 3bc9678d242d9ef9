# shellcheck shell=bash
# A Debian of its own in a folder, for scripts that run as root in the checkout.

# make_root FOLDER RELEASE: nothing but what apt needs.
make_root() {
	./dev need debootstrap bubblewrap
	rm -rf "$1"
	mkdir -p "$1"
	debootstrap --variant=minbase "$2" "$1" >"$1.log" || { tail "$1.log" && return 1; }
}

# in_root FOLDER [BWRAP OPTION...] COMMAND...
in_root() {
	bwrap --bind "$1" / --dev-bind /dev /dev --bind /proc /proc --bind /sys /sys \
		--ro-bind /etc/resolv.conf /etc/resolv.conf --ro-bind /etc/hosts /etc/hosts --cap-add ALL \
		--setenv PATH /usr/sbin:/usr/bin --setenv LC_ALL C --unsetenv TMPDIR "${@:2}"
}
