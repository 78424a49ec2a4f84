//! People who are attached through the supervisor, and whose size the session takes.

use std::rc::Rc;

use super::{Console, OutputQueue};
use crate::sys::terminal::Size;

/// The size of each viewer's terminal. The session has that of the one who attached or resized last.
#[derive(Default)]
pub(super) struct ViewerSizes {
    /// By viewer id, with the latest change last.
    sizes: Vec<(u64, Size)>,
    last_id: u64,
}

impl ViewerSizes {
    pub fn latest(&self) -> Option<Size> {
        self.sizes.last().map(|(_, size)| *size)
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn set(&mut self, id: u64, size: Size) {
        self.remove(id);
        self.sizes.push((id, size));
    }

    fn remove(&mut self, id: u64) {
        self.sizes.retain(|(other, _)| *other != id);
    }
}

/// A person who is attached through the supervisor, until this is dropped.
pub(crate) struct Viewer<'a> {
    console: &'a Console,
    id: u64,
    pub output_queue: Rc<OutputQueue>,
}

impl<'a> Viewer<'a> {
    pub(super) fn new(console: &'a Console, size: Size) -> Self {
        let id = console.viewers.borrow_mut().new_id();
        let viewer = Self { console, id, output_queue: console.output_queue() };
        viewer.resize(size);
        viewer.output_queue.push(&console.redraw());
        viewer
    }

    /// Notes the new size of the viewer's terminal, and gives it to the session.
    pub fn resize(&self, size: Size) {
        self.console.viewers.borrow_mut().set(self.id, size);
        self.console.resize(size);
    }
}

impl Drop for Viewer<'_> {
    fn drop(&mut self) {
        self.output_queue.abandon();
        self.console.viewers.borrow_mut().remove(self.id);
        if let Some(size) = self.console.viewers.borrow().latest() {
            self.console.resize(size);
        }
        self.console.touch();
    }
}
