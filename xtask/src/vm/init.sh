# shellcheck shell=sh
# The guest's first process. The lines above this set these variables.
: "${muster:?}" "${cache:?}" "${agents:?}" "${user_namespaces:?}" "${tests:?}" "${status:?}"
set -e

if [ ! -e /is-root ]; then
    # A process in the initial file system counts as in a chroot, and may make no user namespace.
    for module in /modules/*; do /busybox insmod "$module"; done
    /busybox mkdir /new
    /busybox mount -t tmpfs -o mode=755,size=90% root /new
    /busybox cp /busybox /init /new
    /busybox mv /etc /programs /new
    : >/new/is-root
    exec /new/busybox switch_root /new /init
fi

/busybox mkdir -p /usr /proc /sys /dev /run /tmp /var/tmp /home/user /mnt/c "$cache" "${muster%/*}"
for dir in bin sbin lib lib64; do /busybox ln -s "usr/$dir" "/$dir"; done
share=trans=virtio,version=9p2000.L,msize=512000
/busybox mount -t 9p -o "$share,ro,cache=loose" usr /usr
/busybox mount -t 9p -o "$share,ro,cache=loose" cache "$cache"
# With this version of the protocol `statfs` says 9P, as it does in WSL. With the other it gives the host's type.
/busybox mount -t 9p -o trans=virtio,version=9p2000.u drive /mnt/c
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sys /sys
/busybox mount -t devtmpfs dev /dev
/busybox mkdir /dev/pts /dev/shm
/busybox mount -t devpts -o ptmxmode=666 pts /dev/pts
/busybox mount -t tmpfs shm /dev/shm
/busybox ln -s /proc/self/fd /dev/fd
/busybox ln -s fd/1 /dev/stdout
/busybox ln -s fd/2 /dev/stderr
/busybox ip link set lo up
/busybox mv /programs/muster "$muster"
/busybox chmod 1777 /tmp /var/tmp
/busybox chown 1000:1000 /home/user
printf 'root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/bash\n' >/etc/passwd
printf 'root:x:0:\nuser:x:1000:\ntty:x:5:\n' >/etc/group
echo '127.0.0.1 localhost' >/etc/hosts
echo "$user_namespaces" >/proc/sys/user/max_user_namespaces

as_user() {
    /usr/bin/setpriv --reuid 1000 --regid 1000 --clear-groups /usr/bin/env -i -C /home/user HOME=/home/user \
        PATH=/usr/bin:/usr/sbin LANG=C.UTF-8 CI=true MUSTER_TEST_AGENTS="$agents" MUSTER_TEST_9P=/mnt/c "$@" </dev/null
}

/busybox uname -r
code=0
printf %s "$tests" >/tests
while read -r program filters; do
    # shellcheck disable=SC2086 # Each filter is a word.
    as_user "/programs/$program" $filters --color=never || code=1
done </tests
echo "$status$code"
exec /busybox poweroff -f
