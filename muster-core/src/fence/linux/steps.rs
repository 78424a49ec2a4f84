//! The fence as a list of steps, which one process prepares and another can run between fork and exec.
//!
//! The child of a process with several threads may find any lock held for ever, the allocator's included. So a step
//! makes only system calls. It does not allocate, free, format or trace, and it fails only with an errno.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustix::io::Errno;

use crate::error::{Error, ErrorContext, Result};

/// A value that one step leaves for a later one. Setting and reading it allocate nothing.
pub(super) type Slot<T> = Arc<OnceLock<T>>;

#[derive(Default)]
pub(super) struct Steps(Vec<Step>);

pub(super) struct Step {
    /// Completes the sentence "could not …".
    action: String,
    call: Box<dyn Fn() -> io::Result<()> + Send + Sync>,
    explanation: Option<(Errno, &'static str)>,
}

/// Which step failed, and how.
#[derive(Clone, Copy)]
pub(super) struct Failure {
    step: u32,
    errno: i32,
}

impl Steps {
    /// Appends a step. `call` must be async-signal-safe.
    pub fn add(
        &mut self,
        action: impl Into<String>,
        call: impl Fn() -> io::Result<()> + Send + Sync + 'static,
    ) -> &mut Step {
        self.0.push_mut(Step { action: action.into(), call: Box::new(call), explanation: None })
    }

    /// Runs the steps in order, up to the first that fails. It is async-signal-safe.
    pub fn run(&self) -> Result<(), Failure> {
        for (number, step) in (0..).zip(&self.0) {
            if let Err(cause) = (step.call)() {
                return Err(Failure { step: number, errno: cause.raw_os_error().unwrap_or(nix::libc::EIO) });
            }
        }
        Ok(())
    }

    /// The error for a failure of these steps.
    pub fn describe(&self, failure: Failure) -> Error {
        let step = &self.0[failure.step as usize];
        let cause = match step.explanation {
            Some((errno, meaning)) if errno.raw_os_error() == failure.errno => io::Error::other(meaning),
            _ => io::Error::from_raw_os_error(failure.errno),
        };
        Err::<(), _>(cause).context(&step.action).expect_err("it was made from an error")
    }
}

impl Step {
    /// Reports `errno` as `meaning`, in place of the system's text for it.
    pub fn explain(&mut self, errno: Errno, meaning: &'static str) {
        self.explanation = Some((errno, meaning));
    }
}

impl Failure {
    pub fn to_bytes(self) -> [u8; 8] {
        (u64::from(self.step) << 32 | u64::from(self.errno.cast_unsigned())).to_ne_bytes()
    }

    pub fn from_bytes(bytes: [u8; 8]) -> Self {
        let both = u64::from_ne_bytes(bytes);
        Self { step: (both >> 32) as u32, errno: both as i32 }
    }
}

/// A path in the form that a step can pass to the kernel without copying it.
pub(super) fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_bytes()).context(format_args!("use the path {}", path.display()))
}
