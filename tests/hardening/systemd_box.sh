#!/bin/bash
# Boot systemd as PID 1 with no unit but an empty target. Usage: systemd_box.sh SCRATCH CGROUP
#
# Its root is a new tmpfs, which holds this machine's /usr read-only and SCRATCH/home. It sees
# no network but its own loopback, and no cgroup outside CGROUP.
set -eu
scratch=$1
if [ "${2}" != inside ]; then
  echo $$ >"$2/cgroup.procs"
  exec unshare --mount --pid --net --cgroup --uts --ipc --fork --kill-child bash "$0" "$1" inside
fi

mount -t tmpfs -o mode=755 box "$scratch/root"
cd "$scratch/root"
mkdir -p usr etc/systemd/system home proc sys/fs/cgroup dev run tmp var root shims old
mount --bind -o ro /usr usr
mount --bind "$scratch/home" home
for name in bin sbin lib lib64; do ln -s "usr/$name" "$name"; done
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t tmpfs -o mode=755 box sys
mkdir -p sys/fs/cgroup
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 box dev
for name in null zero full random urandom; do
  touch "dev/$name"
  mount --bind "/dev/$name" "dev/$name"
done
ip link set lo up

echo 'root:x:0:0::/home:/bin/bash' >etc/passwd
echo 'root:x:0:' >etc/group
printf 'PATH=/shims:/usr/bin\nGCE_METADATA_HOST=127.0.0.1:9\n' >etc/environment
printf '#!/bin/sh\nshift\nexec "$@"\n' >shims/sudo
printf '#!/bin/sh\n' >shims/loginctl
chmod +x shims/*
cd etc/systemd/system
for target in multi-user sysinit basic shutdown network-online; do
  printf '[Unit]\nDefaultDependencies=no\n' >"$target.target"
done
mkdir service.d
printf '[Service]\nStandardOutput=append:/home/units.log\n' >service.d/log.conf
cd "$scratch/root"

pivot_root . old
umount -l /old
exec setpriv --bounding-set=-sys_time,-sys_module,-sys_boot,-sys_rawio,-mknod,-syslog \
  env -i container=tpudeck SYSTEMD_UNIT_PATH=/etc/systemd/system SYSTEMD_GENERATOR_PATH=/none \
  SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none \
  /usr/lib/systemd/systemd --unit=multi-user.target --log-target=null
