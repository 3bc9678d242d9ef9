#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. Its root is the host's, with any changes kept in memory.
set -e
/bin/busybox --install -s /bin
while read -r module; do
	insmod "/modules/$module"
done </modules/order

mount -t 9p -o ro,trans=virtio,msize=512000,cache=loose host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /root
mount -t proc proc /root/proc
mount -t sysfs sys /root/sys
mount -t devtmpfs dev /root/dev
mount -t tmpfs run /root/run
mkdir /root/dev/shm /root/run/shared
mount -t tmpfs shm /root/dev/shm
mount -t 9p -o trans=virtio shared /root/run/shared
# Not chroot, under which no process may make a user namespace.
exec switch_root /root /bin/bash /run/shared/guest.sh
