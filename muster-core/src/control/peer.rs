//! Who may command a launch, or be handed its plan: any of the user's processes that is not confined.
//!
//! This matters where the fence cannot hide Muster's sockets, which is the gap `unix-sockets`.

use crate::error::{ErrorContext, Trace};
use crate::model::id::Process;
use crate::process_tree::SUPERVISE;
use crate::store::Store;
use crate::sys::os;
use crate::sys::paths::Home;
use crate::sys::process::lineage;

/// Whatever cannot be found out counts against the peer.
pub(crate) async fn is_trusted(home: &Home, peer: Option<i32>) -> bool {
    let Some(peer) = peer else { return false };
    // A Muster that is confined itself, as when an agent tests it, has only confined callers.
    if os::is_marked_confined(peer) && !os::is_marked_confined(std::process::id() as i32) {
        return false;
    }
    // The first release marks nothing, so its launches are known by their supervisors.
    let mut lineage = lineage(peer);
    if lineage.next().is_none() {
        return false;
    }
    let is_supervisor = |pid| os::argv(pid).get(1).is_some_and(|role| role == SUPERVISE);
    let above: Vec<Process> = lineage.filter(|stat| is_supervisor(stat.pid)).map(|stat| stat.process()).collect();
    if above.is_empty() {
        return true;
    }
    let home = home.clone();
    let read = tokio::task::spawn_blocking(move || Store::open(&home)?.confined_supervisors());
    let confined = read.await.context("read the registry").flatten().or_trace("tell whether a caller is confined");
    confined.is_some_and(|confined| !above.iter().any(|supervisor| confined.contains(supervisor)))
}
