//! What one guest boots from. Its root is in memory; this machine's `/usr` and the pinned agents are shared read-only.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::packages::Packages;
use super::{RESTART, Restart, STATUS, System, Tests};
use crate::tools::{self, Tools};

/// In the order in which they load. Each kernel has only some of them as modules.
const MODULES: &str = "virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci netfs fscache 9pnet 9pnet_virtio \
    9p virtio_blk crc16 crc32c_generic mbcache jbd2 ext4";
/// Makes the initial file system from the directory `root`. Its arguments are BusyBox and the kernel's files.
const PACK: &str = r#"
cd root; cp "$1" busybox; mkdir modules; n=10
for module in $MODULES; do
    for file in $(find "$2" -name "$module.ko" -o -name "$module.ko.xz"); do
        n=$((n + 1)); case $file in *.xz) "$1" xzcat "$file" ;; *) cat "$file" ;; esac >modules/$n.ko
    done
done
mkdir etc; cp -a /etc/alternatives /etc/ld.so.cache /etc/pam.d /etc/security /etc/login.defs etc; cp -L /etc/os-release etc
find . | "$1" cpio -o -H newc -R 0:0 >../initrd 2>/dev/null
cp "$2"/boot/vmlinuz-* ../kernel"#;

pub(super) struct Image {
    dir: tempfile::TempDir,
    programs: PathBuf,
    system: System,
    cache: PathBuf,
}

impl Image {
    pub fn new(
        packages: &Packages,
        tools: &Tools,
        system: System,
        built: &[(String, PathBuf)],
        tests: &[Tests],
    ) -> Result<Self> {
        let image =
            Self { dir: tempfile::tempdir()?, programs: packages.programs(), system, cache: tools::cache_dir("")? };
        let root = image.dir.path().join("root");
        fs::create_dir_all(root.join("programs"))?;
        fs::create_dir(image.dir.path().join("drive"))?;
        fs::set_permissions(image.dir.path().join("drive"), fs::Permissions::from_mode(0o777))?;
        let path_of = |name: &str| built.iter().find(|(built, _)| built == name).map(|(_, path)| path);
        fs::write(root.join("programs").join(RESTART), include_str!("restart.sh"))?;
        fs::set_permissions(root.join("programs").join(RESTART), fs::Permissions::from_mode(0o755))?;
        for name in tests.iter().map(|(name, _)| *name).filter(|name| *name != RESTART).chain(["muster"]) {
            let built = path_of(name).with_context(|| format!("cargo built no `{name}`"))?;
            quietly(Command::new("strip").arg(built).arg("-o").arg(root.join("programs").join(name)))?;
        }
        let settings = [
            // The tests know Muster by this path.
            ("muster", path_of("muster").expect("it was copied").to_string_lossy().into_owned()),
            ("cache", image.cache.to_string_lossy().into_owned()),
            ("agents", tools.agents_path()?.to_string_lossy().into_owned()),
            ("user_namespaces", if system.has_user_namespaces { "1000" } else { "0" }.to_owned()),
            ("systemd", system.has_systemd.to_string()),
            ("cuts_power", (system.restart == Some(Restart::PowerCut)).to_string()),
            ("tests", tests.iter().map(|(name, filters)| format!("{name} {filters}\n")).collect()),
            ("status", STATUS.to_owned()),
        ];
        let assign = |(name, value): (&str, String)| format!("{name}='{}'\n", value.replace('\'', r"'\''"));
        let init = format!("#!/busybox sh\n{}{}", settings.map(assign).concat(), include_str!("init.sh"));
        fs::write(root.join("init"), init)?;
        fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
        let mut pack = Command::new("sh");
        pack.current_dir(&image.dir).env("MODULES", MODULES).args(["-ec", PACK, "sh"]);
        quietly(pack.arg(image.programs.join("bin/busybox")).arg(packages.kernel(system.kernel)))?;
        Ok(image)
    }

    /// It emulates the processor, so it needs no rights, and it is given an hour.
    pub fn qemu(&self) -> Command {
        let [usr, lib] = ["usr", "lib"].map(|dir| self.programs.join(dir));
        let libraries = usr.join("lib/x86_64-linux-gnu");
        let mut qemu = Command::new("timeout");
        qemu.arg("3600").arg(usr.join("bin/qemu-system-x86_64")).current_dir(&self.dir);
        qemu.env("LD_LIBRARY_PATH", format!("{}:{}/x86_64-linux-gnu", libraries.display(), lib.display()));
        qemu.env("QEMU_MODULE_DIR", libraries.join("qemu"));
        qemu.arg("-L").arg(usr.join("share/qemu")).arg("-L").arg(usr.join("share/seabios"));
        qemu.args("-accel tcg -cpu max -m 3072 -smp 2 -nodefaults -nic none -display none -serial stdio".split(' '));
        let modules = if self.system.has_landlock { "" } else { "lsm=yama" };
        qemu.args(["-no-reboot", "-kernel", "kernel", "-initrd", "initrd", "-append"]);
        qemu.arg(format!("console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off {modules}"));
        for (tag, path, is_read_only) in
            [("usr", Path::new("/usr"), "on"), ("cache", &self.cache, "on"), ("drive", "drive".as_ref(), "off")]
        {
            let path = path.to_string_lossy().replace(',', ",,");
            let options = format!("mount_tag={tag},security_model=none,readonly={is_read_only},multidevs=remap");
            qemu.arg("-virtfs").arg(format!("local,path={path},{options}"));
        }
        qemu
    }
}

fn quietly(command: &mut Command) -> Result<()> {
    ensure!(command.status()?.success(), "{command:?} failed");
    Ok(())
}
