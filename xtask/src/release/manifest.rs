//! Editing manifests, with their comments and layout kept.

use cargo_metadata::semver::{Version, VersionReq};
use toml_edit::visit_mut::{VisitMut, visit_table_like_kv_mut};
use toml_edit::{DocumentMut, Item, KeyMut, Value};

pub fn set_version(manifest: &mut DocumentMut, version: &Version) {
    replace(&mut manifest["package"]["version"], version.to_string());
}

/// Raises each requirement on the workspace's crate `name` that `version` does not meet, and says
/// whether there was one.
pub fn follow(manifest: &mut DocumentMut, name: &str, version: &Version) -> bool {
    let mut follower = Follower { name, version, has_changed: false };
    follower.visit_document_mut(manifest);
    follower.has_changed
}

struct Follower<'a> {
    name: &'a str,
    version: &'a Version,
    has_changed: bool,
}

impl VisitMut for Follower<'_> {
    fn visit_table_like_kv_mut(&mut self, key: KeyMut<'_>, item: &mut Item) {
        let text = |field| item.get(field).and_then(Item::as_str);
        let is_ours = text("package").unwrap_or(key.get()) == self.name && text("path").is_some();
        match text("version").filter(|_| is_ours) {
            Some(old) if VersionReq::parse(old).is_ok_and(|old| !old.matches(self.version)) => {
                let operator = old.chars().next().filter(|first| "=~".contains(*first)).map(String::from);
                replace(&mut item["version"], format!("{}{}", operator.unwrap_or_default(), self.version));
                self.has_changed = true;
            }
            _ => visit_table_like_kv_mut(self, key, item),
        }
    }
}

fn replace(item: &mut Item, text: String) {
    let mut value = Value::from(text);
    if let Some(old) = item.as_value() {
        *value.decor_mut() = old.decor().clone();
    }
    *item = value.into();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unmet_requirements_on_the_local_crate_change() {
        let before = r#"
            [workspace.dependencies]
            base = { path = "base", version = "0.1.0" } # why
            [dependencies]
            renamed = { package = "base", path = "../base", version = "=0.1.0" }
            published = { package = "base", version = "0.1" }
            other = { path = "../other", version = "0.1" }
            [dev-dependencies]
            base = { path = "../base", version = ">=0.1" }
            [target.'cfg(unix)'.build-dependencies.base]
            path = "../base"
            version = "0.1.0"
        "#;
        let mut manifest = before.parse().unwrap();
        assert!(follow(&mut manifest, "base", &Version::new(0, 2, 0)));
        assert_eq!(manifest.to_string(), before.replace("0.1.0", "0.2.0"));
    }
}
