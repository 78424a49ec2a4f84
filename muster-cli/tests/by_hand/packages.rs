//! Package registries on loopback. Each has the package `greeter`, which says `hello`.

use muster_testbed::Files;
use serde_json::json;

use crate::home::User;

/// Each method fills one registry, and points the user's own settings at it.
pub struct Registries(Files);

impl Registries {
    pub fn start(user: &User) -> Self {
        user.write("registry/index.html", "");
        Self(Files::serve(user.path("registry")))
    }

    fn make(user: &User, script: &str) -> String {
        user.sh(&format!("cd {}; {script}", user.path("registry").display())).exits(0).out.trim().to_owned()
    }

    /// It has the real husky too.
    pub fn npm(&self, user: &User) {
        let url = self.0.url();
        let manifest = json!({"name": "greeter", "version": "1.0.0", "bin": {"greeter": "main.js"}});
        user.write("registry/src/greeter/package/package.json", manifest.to_string());
        user.write("registry/src/greeter/package/main.js", "#!/usr/bin/env node\nconsole.log('hello')");
        Self::make(
            user,
            r#"mkdir -p src/husky npm; cp -r "$(dirname "$(realpath "$(command -v husky)")")" src/husky/package"#,
        );
        for name in ["greeter", "husky"] {
            let sum =
                Self::make(user, &format!("tar czf {name}.tgz -C src/{name} package; sha1sum <{name}.tgz | cut -c-40"));
            let mut manifest: serde_json::Value =
                serde_json::from_str(&user.read(format!("registry/src/{name}/package/package.json"))).unwrap();
            manifest["dist"] = json!({"tarball": format!("{url}/{name}.tgz"), "shasum": sum});
            let version = crate::text(&manifest["version"]);
            let time = json!({version: "2020-01-01T00:00:00Z"});
            let listing =
                json!({"name": name, "dist-tags": {"latest": version}, "versions": {version: manifest}, "time": time});
            user.write(format!("registry/npm/{name}"), listing.to_string());
        }
        user.dotfile(".npmrc", &format!("registry={url}/npm/\naudit=false\nupdate-notifier=false\nfetch-retries=0\n"));
        user.dotfile(".yarnrc", &format!("registry \"{url}/npm/\"\ndisable-self-update-check true\n"));
    }

    /// Gives the index's address.
    pub fn python(&self, user: &User) -> String {
        user.write("registry/wheel/greeter.py", "def main():\n    print('hello')\n");
        for (name, content) in [
            ("METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n"),
            ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
            ("entry_points.txt", "[console_scripts]\ngreeter = greeter:main\n"),
            ("RECORD", ""),
        ] {
            user.write(format!("registry/wheel/greeter-1.0.dist-info/{name}"), content);
        }
        let wheel = "greeter-1.0-py3-none-any.whl";
        Self::make(user, &format!("cd wheel; python3 -m zipfile -c ../{wheel} *"));
        user.write("registry/simple/greeter/index.html", format!("<!DOCTYPE html><a href=\"/{wheel}\">{wheel}</a>"));
        let index = format!("{}/simple/", self.0.url());
        user.dotfile(
            ".config/pip/pip.conf",
            &format!("[global]\nindex-url = {index}\ndisable-pip-version-check = true\n"),
        );
        user.dotfile(".config/uv/uv.toml", &format!("[[index]]\nurl = '{index}'\ndefault = true\n"));
        index
    }

    pub fn cargo(&self, user: &User) {
        let url = self.0.url();
        user.write(
            "registry/greeter-1.0.0/Cargo.toml",
            "[package]\nname = 'greeter'\nversion = '1.0.0'\nedition = '2021'\n",
        );
        user.write("registry/greeter-1.0.0/src/lib.rs", "pub const WORD: &str = \"hello\";");
        let sum = Self::make(user, "tar czf greeter.crate greeter-1.0.0; sha256sum <greeter.crate | cut -c-64");
        user.write("registry/cargo/config.json", json!({"dl": format!("{url}/{{crate}}.crate")}).to_string());
        let listing = json!({"name": "greeter", "vers": "1.0.0", "deps": [], "cksum": sum, "features": {}});
        user.write("registry/cargo/gr/ee/greeter", listing.to_string());
        let config = format!("source.crates-io.replace-with = 'own'\nsource.own.registry = 'sparse+{url}/cargo/'\n");
        user.dotfile(".cargo/config.toml", &config);
    }

    pub fn go(&self, user: &User) {
        let (module, versions) = ("module example.invalid/greeter\n", "registry/go/example.invalid/greeter/@v");
        user.write("registry/example.invalid/greeter@v1.0.0/go.mod", module);
        user.write("registry/example.invalid/greeter@v1.0.0/word.go", "package greeter\n\nconst Word = \"hello\"\n");
        for (name, content) in
            [("list", "v1.0.0\n"), ("v1.0.0.mod", module), ("v1.0.0.info", r#"{"Version": "v1.0.0"}"#)]
        {
            user.write(format!("{versions}/{name}"), content);
        }
        Self::make(user, &format!("jar cMf ../{versions}/v1.0.0.zip example.invalid/*/*"));
        user.dotfile(".config/go/env", &format!("GOPROXY={}/go\nGOSUMDB=off\nCGO_ENABLED=0\n", self.0.url()));
    }

    /// Debian's Maven repository, with JUnit and Maven's plugins. Gives its address.
    pub fn maven(&self, user: &mut User) -> String {
        Self::make(user, "ln -s /usr/share/maven-repo maven");
        let url = format!("{}/maven", self.0.url());
        let mirror = format!("<mirror><id>own</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror>");
        user.dotfile(".m2/settings.xml", &format!("<settings><mirrors>{mirror}</mirrors></settings>"));
        // Java takes the home from the user database.
        let option = format!("-Duser.home={}", user.home().display());
        user.set("JAVA_TOOL_OPTIONS", option);
        url
    }
}
