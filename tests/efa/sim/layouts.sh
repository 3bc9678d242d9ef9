#!/usr/bin/env bash
# The sysfs tree of each layout of the launcher in $1.
# shellcheck disable=SC2016 # The inner shells expand their own variables.
set -euo pipefail

# Prints how many of each kind of line it reads, on one line.
tally() {
	sort | uniq -c | xargs
}

# What the job finds. Each PCIe root is given as its NUMA node, its CPUs, its devices and its GPUs.
describe() {
	local path gpu
	cd "$SYSFS_PATH"
	for path in devices/pci*; do
		echo "$(find "$path" -name numa_node -exec cat {} + | sort -u)" \
			"$(find "$path" -name local_cpulist -exec cat {} + | sort -u)" \
			"$(realpath class/infiniband/*/device | grep -c "/$path/")" \
			"$(for gpu in ${STANDIN_PCI//,/ }; do realpath -e "bus/pci/devices/$gpu"; done |
				grep -c "/$path/")"
	done | tally
	cat bus/pci/devices/*/{vendor,class} class/infiniband/*/device/device | tally
	cat class/infiniband/*/ports/1/rate | tally
	echo "$STANDIN_COMPUTE"
}

if [[ $1 == describe ]]; then
	describe
	exit
fi
sim=$1

# The job, which follows the launcher's options, prints what standard input has.
prints() {
	diff -u - <("$sim" "$@" </dev/null)
}

prints --layout p4d -- "$0" describe <<END
2 0 0-23,48-71 1 2 2 1 24-47,72-95 1 2
4 0x020000 8 0x030200 8 0x10de 4 0x1d0f 4 0xefa0
4 100 Gb/sec (4X EDR)
8
END
prints --layout p5 --cpus 0:1 -- "$0" describe <<END
4 0 0 4 1 4 1 1 4 1
32 0x020000 8 0x030200 8 0x10de 32 0x1d0f 32 0xefa1
32 100 Gb/sec (4X EDR)
9
END
prints --layout p5en --cpus 0 -- "$0" describe <<END
2 0 0 4 2 2 1 48-95,144-191 4 2
16 0x020000 8 0x030200 8 0x10de 16 0x1d0f 16 0xefa2
16 200 Gb/sec (4X HDR)
9
END
prints --layout p6 --cpus 0:1 -- "$0" describe <<END
2 0 0 2 2 2 1 1 2 2
8 0x020000 8 0x030200 8 0x10de 8 0x1d0f 8 0xefa3
8 400 Gb/sec (8X HDR)
10
END
prints -- sh -c 'cat "$SYSFS_PATH/class/infiniband/efa_0/device/p2p"' <<<NVIDIA
prints --without peer-memory -- sh -c 'cat "$SYSFS_PATH/class/infiniband/efa_0/device/p2p"' <<<''
prints --timing 125 -- sh -c 'cat "$SYSFS_PATH/class/infiniband/efa_0/ports/1/rate"' \
	<<<'0.8 Gb/sec (4X EDR)'
prints --layout p5 --devices 4 --host 3 -- sh -c 'cd "$SYSFS_PATH" && cat class/infiniband/*/node_guid &&
	realpath --relative-to=. class/infiniband/efa_3/device bus/pci/devices/0000:53:00.0' <<END
00ef:0003:0000:0000
00ef:0003:0000:0100
00ef:0003:0000:0001
00ef:0003:0000:0101
devices/pci0000:44/0000:44:00.0/0000:45:00.0/0000:46:01.3/0000:52:00.0
devices/pci0000:44/0000:44:00.0/0000:45:00.0/0000:46:01.4/0000:53:00.0
END
