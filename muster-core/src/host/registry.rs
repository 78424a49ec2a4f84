//! The hosts and viewers that a program knows.

use std::cmp::Reverse;
use std::sync::Arc;

use super::{Host, Viewer};

/// The hosts and viewers that a program knows. Built-in ones are added just as anyone else's are.
#[derive(Clone, Default)]
pub struct Hosts {
    hosts: Vec<Arc<dyn Host>>,
    viewers: Vec<Arc<dyn Viewer>>,
}

impl Hosts {
    /// None at all.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `host`, in place of any that has the same name.
    #[must_use]
    pub fn with(mut self, host: impl Host + 'static) -> Self {
        let name = host.describe().name;
        self.hosts.retain(|known| known.describe().name != name);
        self.hosts.push(Arc::new(host));
        self.hosts.sort_by_cached_key(|known| Reverse(known.describe().rank));
        self
    }

    /// Adds `viewer`, in place of any that has the same name.
    #[must_use]
    pub fn with_viewer(mut self, viewer: impl Viewer + 'static) -> Self {
        let name = viewer.describe().name;
        self.viewers.retain(|known| known.describe().name != name);
        self.viewers.push(Arc::new(viewer));
        self.viewers.sort_by_cached_key(|known| Reverse(known.describe().rank));
        self
    }

    /// The host called `name`, in any letter case.
    pub fn get(&self, name: &str) -> Option<&Arc<dyn Host>> {
        self.iter().find(|host| host.describe().name.eq_ignore_ascii_case(name))
    }

    /// Every host, the highest rank first.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn Host>> {
        self.hosts.iter()
    }

    /// Every viewer, the highest rank first.
    pub fn viewers(&self) -> impl Iterator<Item = &Arc<dyn Viewer>> {
        self.viewers.iter()
    }
}
