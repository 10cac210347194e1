#!/bin/busybox sh
# The guest's PID 1. pivot_root refuses to leave the initramfs, so this moves to a tmpfs first.
set -e
export PATH=/bin
if [ ! -e /moved ]; then
    /bin/busybox --install -s /bin
    mkdir /new
    mount -t tmpfs -o mode=755 root /new
    cp -a /bin /init /cases.sh /new
    touch /new/moved
    exec switch_root /new /init
fi
mkdir -p /dev /proc /sys /etc /tmp
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
# With the options that systemd uses.
mount -t cgroup2 -o nsdelegate cgroup /sys/fs/cgroup
chmod 1777 /tmp
ip link set lo up
sh /cases.sh </dev/null >/dev/ttyS1 2>&1 || true
reboot -f
