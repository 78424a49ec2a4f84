# shellcheck shell=sh
# The guest's first process. The lines above this set these variables.
: "${muster:?}" "${cache:?}" "${agents:?}" "${user_namespaces:?}" "${systemd:?}" "${cuts_power:?}" "${tests:?}" "${status:?}"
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
if [ -e /dev/vda ]; then /busybox mount -t ext4 /dev/vda /home/user; fi
/busybox chown 1000:1000 /home/user
printf 'root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/bash\n' >/etc/passwd
printf 'root:x:0:\nuser:x:1000:\ntty:x:5:\n' >/etc/group
echo '127.0.0.1 localhost' >/etc/hosts
echo "$user_namespaces" >/proc/sys/user/max_user_namespaces

printf %s "$tests" >/tests
cat >/run-tests <<END
#!/bin/sh
uname -r
code=0
while read -r program filters; do
    env -i -C /home/user HOME=/home/user PATH='${muster%/*}':/usr/bin:/usr/sbin LANG=C.UTF-8 CI=true MUSTER_TEST_AGENTS='$agents' \\
        MUSTER_TEST_9P=/mnt/c MUSTER_TEST_CGROUPS=1 "/programs/\$program" \$filters --color=never </dev/null || code=1
done </tests
echo "$status\$code"
END
/busybox chmod 755 /run-tests
/busybox mount -t cgroup2 cgroup /sys/fs/cgroup

if ! "$systemd"; then
    echo '+memory +pids +cpu' >/sys/fs/cgroup/cgroup.subtree_control
    /busybox mkdir -p /sys/fs/cgroup/user/login
    echo $$ >/sys/fs/cgroup/user/login/cgroup.procs
    /busybox chown -R 1000 /sys/fs/cgroup/user
    PATH=/usr/bin /usr/bin/setpriv --reuid 1000 --regid 1000 --clear-groups /run-tests
    if "$cuts_power"; then
        # The worst moment: the disk has the names of the newest files, and not their content.
        /busybox touch /home/user/moment && /busybox sync /home/user/moment
        exec /busybox poweroff -f -n
    fi
    # As at a shutdown.
    /busybox kill -TERM -1 2>/dev/null && /busybox sleep 10
    exec /busybox poweroff -f
fi

# The tests run in a login session, which lies outside the user's own systemd.
/busybox mkdir -p /etc/systemd/system /var/lib/systemd/linger
/busybox ln -s ../run /var/run
: >/var/lib/systemd/linger/user
echo 'messagebus:x:100:102::/:/bin/false' >>/etc/passwd
echo 'messagebus:x:102:' >>/etc/group
printf 'root:*:19000::::::\nuser:*:19000::::::\n' >/etc/shadow
echo 0123456789abcdef0123456789abcdef >/etc/machine-id
cat >/etc/systemd/system/tests.service <<'END'
[Unit]
Wants=dbus.service systemd-logind.service user@1000.service
After=dbus.service systemd-logind.service user@1000.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
User=user
PAMName=runuser-l
ExecStart=/bin/sh -c "/run-tests 2>&1 | cat"
StandardOutput=tty
TTYPath=/dev/ttyS0
END
for unit in ldconfig systemd-binfmt systemd-firstboot systemd-journal-catalog-update systemd-modules-load systemd-sysusers \
    systemd-tmpfiles-setup systemd-tmpfiles-setup-dev systemd-udev-trigger systemd-udevd systemd-update-utmp; do
    /busybox ln -s /dev/null "/etc/systemd/system/$unit.service"
done
PATH=/usr/sbin:/usr/bin exec /lib/systemd/systemd --unit=tests.service --show-status=error
