#!/bin/sh
# slurm.sh PART ARGUMENT…: one part of a test's Slurm cluster. A daemon's part ends when its standard input does.
set -eu
s=/run/slurm
case $1 in
site) # PACKAGES: in the test's own namespaces, lays Slurm over /usr and writes its config.
    mount --make-rprivate /
    hostname login
    ip link set lo up
    # Slurm resolves no address on a machine that has only 127.0.0.1.
    for last in 1 2 3 10; do ip address add "10.77.0.$last" dev lo; done
    # slurmd always loads a plugin for cgroups. It is given nothing to touch.
    mount -t tmpfs -o ro none /sys/fs/cgroup
    mount -t tmpfs -o mode=755 none /run
    mkdir -p $s/state $s/usr/sbin /run/munge
    for daemon in slurmctld slurmd slurmstepd; do
        [ -e "$2/usr/sbin/$daemon" ] || ln -s $daemon-wlm $s/usr/sbin/$daemon
    done
    mount -t overlay none -o "lowerdir=$s/usr:$2/usr:/usr" /usr
    printf '127.0.0.1 localhost\n10.77.0.10 login\n10.77.0.1 n1\n10.77.0.2 n2\n10.77.0.3 n3\n' >$s/hosts
    mount --bind $s/hosts /etc/hosts
    echo CgroupPlugin=cgroup/v1 >$s/cgroup.conf
    (umask 077 && head -c 128 /dev/urandom >$s/munge.key)
    cat >$s/slurm.conf <<END
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthType=auth/munge
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=20
MessageTimeout=60
MailProg=/bin/true
StateSaveLocation=$s/state
SlurmdSpoolDir=$s/spool-%n
SlurmdPidFile=$s/%n.pid
SlurmctldPidFile=$s/controller.pid
SlurmctldLogFile=$s/controller.log
SlurmdLogFile=$s/%n.log
NodeName=n1 Port=7001 CPUs=2 RealMemory=8000
NodeName=n2 Port=7002 CPUs=2 RealMemory=8000
NodeName=n3 Port=7003 CPUs=2 RealMemory=8000
PartitionName=cpu Nodes=ALL Default=YES State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP
END
    ;;
controller)
    munged -f --key-file $s/munge.key --log-file $s/munge.log --pid-file $s/munge.pid --seed-file $s/munge.seed
    slurmctld
    echo up
    cat
    ;;
node) # NAME: it has its own name, boot id and /tmp. The first line names the shared directory, and the second the run directory.
    read -r shared
    read -r sockets
    hostname "$2"
    cat /proc/sys/kernel/random/uuid >"$s/$2.boot"
    mount --bind "$s/$2.boot" /proc/sys/kernel/random/boot_id
    mkdir "$s/$2.shared" "$s/$2.tmp"
    chmod 1777 "$s/$2.tmp"
    mount --bind "$shared" "$s/$2.shared"
    mount --bind "$s/$2.tmp" /tmp
    mkdir "$shared"
    mount --bind "$s/$2.shared" "$shared"
    mount --bind "$s/$2.sockets" "$sockets"
    slurmd -N "$2"
    echo up
    cat
    ;;
esac
