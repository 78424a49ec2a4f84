//! Measuring the fence: a write to a directory outside the grants must be seen to fail.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags, open, openat, unlinkat};
use rustix::io::Errno;

use super::steps::{Slot, Steps, c_path};
use crate::error::Result;

/// The directory, as the child opened it before it entered the fence.
pub(super) struct Canary(Slot<OwnedFd>);

impl Canary {
    /// Adds the step that opens `dir`.
    pub fn open(steps: &mut Steps, dir: &Path) -> Result<Self> {
        let path = c_path(dir)?;
        let canary = Self(Slot::default());
        let opened = Arc::clone(&canary.0);
        steps.add(format!("open {}", dir.display()), move || {
            let dir = open(&path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
            opened.get_or_init(|| dir);
            Ok(())
        });
        Ok(canary)
    }

    /// Adds the steps that try to create a file there, and fail unless that is denied.
    pub fn measure(self, steps: &mut Steps) {
        // Unique, since opening another child's read-only file would be denied even with no fence.
        let name = CString::new(format!("canary-{}", uuid::Uuid::new_v4().simple())).expect("it holds no NUL");
        let created = Slot::<()>::default();
        let was_created = Arc::clone(&created);
        steps.add("measure it", move || {
            let dir = self.0.get().ok_or(Errno::BADF)?;
            match openat(dir, &name, OFlags::CREATE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR) {
                Err(Errno::ACCESS | Errno::ROFS) => Ok(()),
                Err(other) => Err(other.into()),
                Ok(_) => {
                    created.get_or_init(|| ());
                    Ok(unlinkat(dir, &name, AtFlags::empty())?)
                }
            }
        });
        steps
            .add("trust it", move || if was_created.get().is_some() { Err(Errno::EXIST.into()) } else { Ok(()) })
            .explain(Errno::EXIST, "a write outside the grants succeeded");
    }
}
