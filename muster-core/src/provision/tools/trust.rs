//! direnv and mise remember which projects the user trusts.
//!
//! A launch gets a copy of that, so that what it approves does not run in the user's own shell later.

use std::path::PathBuf;

use super::{ToolEnv, ToolSite};
use crate::model::var;
use crate::provision::Provisions;
use crate::sys::files::{list_dir, resolve};
use crate::sys::paths::user_dir;

pub(super) fn add(site: &ToolSite, tools: &mut ToolEnv, provisions: &mut Provisions) {
    let own = site.scratch.link.join("w/state");
    if let Ok(direnv) = which::which_in("direnv", var(site.env, "PATH"), "/") {
        let users = user_dir(site.env, "XDG_DATA_HOME", ".local/share").join("direnv");
        for list in ["allow", "deny"] {
            provisions.copies.push((resolve(&users.join(list)), own.join("direnv").join(list)));
        }
        let values = [("direnv", &*direnv), ("data", &*own)];
        provisions.files.push(tools.add_program(site, "direnv", &values, include_str!("direnv.sh")));
    }

    let default = || user_dir(site.env, "XDG_STATE_HOME", ".local/state").join("mise");
    let users = var(site.env, "MISE_STATE_DIR").map_or_else(default, PathBuf::from);
    tools.set("MISE_STATE_DIR", own.join("mise"));
    if site.cache.is_none() {
        tools.set("MISE_CACHE_DIR", own.join("mise-cache"));
    }
    for list in ["trusted-configs", "ignored-configs"] {
        for entry in list_dir(&users.join(list)) {
            let copy = own.join("mise").join(list).join(entry.file_name().unwrap_or_default());
            match entry.read_link() {
                Ok(project) => provisions.links.push((project, copy)),
                Err(_not_a_link) => provisions.copies.push((resolve(&entry), copy)),
            }
        }
    }
}
