//! The usual tools at `work`, with no configuration.

use muster_testbed::Finished;

use crate::home::{Home, User};
use crate::packages::Registries;
use crate::{assert_holds, text};

/// Commits the project, then runs `script` under Muster from bash and from zsh, and last by hand. Each run starts from
/// the commit, and must print `expected` and leave the same files. Under Muster, the user's home must not change.
#[track_caller]
fn check(user: &User, script: &str, expected: &str) {
    user.sh("git add . && git commit -q --allow-empty -m project").exits(0);
    let home =
        || user.sh(r"find ~ \( -path ~/.muster -o -path ~/src \) -prune -o ! -type d -printf '%p %T@\n' | sort").out;
    let outcome = |ran: Finished| {
        assert_eq!(ran.exits(0).out, expected);
        user.sh("git status --porcelain; git checkout -q .; git clean -qffdx").exits(0).out
    };
    let before = home();
    let fenced =
        ["bash", "zsh"].map(|shell| outcome(user.run_with("sandbox --level work --", &[shell, "-ec", script])));
    assert_eq!(home(), before);
    let by_hand = outcome(Finished::of(user.command("bash").args(["-ec", script])));
    assert_eq!(fenced, [by_hand.clone(), by_hand]);
}

fn with_registries() -> Option<(User, Registries)> {
    let user = User::new()?;
    let registries = Registries::start(&user);
    Some((user, registries))
}

#[test]
fn here_documents_and_temporary_files() {
    let Some(user) = User::new() else { return };
    let script = "cat >made <<END\nhello\nEND\nt=$(mktemp -t made.XXXXXX); cp made $t && cat <(cat $t); rm $t";
    check(&user, script, "hello\n");
}

fn javascript(tool: &str) {
    let Some((user, registries)) = with_registries() else { return };
    registries.npm(&user);
    let manifest = r#"{"private": true, "dependencies": {"greeter": "1"}, "scripts": {"test": "greeter >said"}}"#;
    user.project_file("package.json", manifest);
    check(&user, &format!("{tool} install >&2; {tool} run test >&2; cat said"), "hello\n");
}

#[test]
fn npm() {
    javascript("npm");
}

#[test]
fn pnpm() {
    javascript("pnpm");
}

#[test]
fn yarn() {
    javascript("yarn");
}

#[test]
fn bun() {
    javascript("bun");
}

#[test]
fn pip_uv_and_poetry() {
    let Some((user, registries)) = with_registries() else { return };
    let index = registries.python(&user);
    let project = format!(
        "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['greeter']\n\
         [tool.poetry]\npackage-mode = false\nsource = [{{ name = 'own', url = '{index}' }}]\n"
    );
    user.project_file("pyproject.toml", &project);
    let script = "/usr/bin/python3 -m venv .venv; .venv/bin/pip install greeter >&2; .venv/bin/greeter; rm -r .venv
        uv run greeter; rm -r .venv; uvx greeter
        poetry install >&2; poetry run greeter";
    check(&user, script, &"hello\n".repeat(4));
}

#[test]
fn cargo() {
    let Some((user, registries)) = with_registries() else { return };
    registries.cargo(&user);
    user.project_file("Cargo.toml", "dependencies.greeter = '1'\n[package]\nname = 'app'\nedition = '2021'\n");
    user.project_file("src/main.rs", "fn main() { println!(\"{}\", greeter::WORD) }\n#[test] fn runs() { main() }");
    check(&user, "cargo test >&2; cargo run", "hello\n");
}

#[test]
fn go() {
    let Some((user, registries)) = with_registries() else { return };
    registries.go(&user);
    user.project_file("go.mod", "module app\n\ngo 1.21\n");
    user.project_file(
        "main.go",
        "package main\nimport \"example.invalid/greeter\"\nfunc main() { println(greeter.Word) }\n",
    );
    user.project_file("main_test.go", "package main\nimport \"testing\"\nfunc TestRuns(*testing.T) { main() }\n");
    check(&user, "go mod tidy; go test -vet=off >&2; go build -o build/app; build/app 2>&1", "hello\n");
    // Go makes the modules that it has fetched read-only.
    user.sh("chmod -R u+w ~/go ~/.muster/cache").exits(0);
}

/// A project whose test writes `hello` to the file `said`, by way of a temporary file. Gives its repository.
fn java_project() -> Option<(User, String)> {
    let (mut user, registries) = with_registries()?;
    let url = registries.maven(&mut user);
    let test = r#"import java.nio.file.*;
        public class AppTest { @org.junit.Test public void runs() throws Exception {
            Files.move(Files.write(Files.createTempFile("a", "b"), "hello\n".getBytes()), Paths.get("said"));
        } }"#;
    user.project_file("src/test/java/AppTest.java", test);
    Some((user, url))
}

#[test]
fn maven() {
    let Some((user, _)) = java_project() else { return };
    let plugin = |name: &str| {
        let newest =
            format!("ls /usr/share/maven-repo/org/apache/maven/plugins/maven-{name}-plugin | sort -V | tail -1");
        format!(
            "<plugin><artifactId>maven-{name}-plugin</artifactId><version>{}</version></plugin>",
            user.sh(&newest).out.trim()
        )
    };
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>app</artifactId><version>1</version>
        <properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target></properties>
        <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>
        <build><plugins>{}</plugins></build></project>",
        ["compiler", "resources", "surefire"].map(plugin).concat()
    );
    user.project_file("pom.xml", &pom);
    check(&user, "PATH=/usr/bin:$PATH mvn --batch-mode --quiet test >&2; cat said", "hello\n");
}

#[test]
fn gradle() {
    let Some((user, url)) = java_project() else { return };
    // The address comes from the user's own properties.
    user.dotfile(".gradle/gradle.properties", &format!("mirror={url}\n"));
    let build = "plugins { id 'java' }\nrepositories { maven { url = mirror; allowInsecureProtocol = true } }\n\
                 dependencies { testImplementation 'junit:junit:4.x' }\n";
    user.project_file("build.gradle", build);
    check(&user, "gradle --quiet test >&2; gradle --stop >&2; cat said", "hello\n");
}

#[test]
fn pre_commit() {
    let Some(user) = User::new() else { return };
    user.home_file("hooks/.pre-commit-hooks.yaml", "- {id: judge, name: judge, entry: judge.sh, language: script}\n");
    user.home_file("hooks/judge.sh", "#!/bin/sh\n! grep -q wrong \"$@\"\n");
    user.sh("cd ~/hooks; chmod +x judge.sh; git init -q; git add .; git commit -qm first; git tag v1").exits(0);
    let config =
        format!("repos: [{{repo: {}, rev: v1, hooks: [{{id: judge}}]}}]\n", user.home().join("hooks").display());
    user.project_file(".pre-commit-config.yaml", &config);
    user.sh("git add .; git commit -qm hooks; pre-commit install").exits(0);
    let script = "echo wrong >file; git commit -qam wrong || echo refused
        echo right >file; git commit -qam right; git log -1 --format=%s; git reset -q --hard HEAD~";
    check(&user, script, "refused\nright\n");
}

#[test]
fn husky() {
    let Some((user, registries)) = with_registries() else { return };
    registries.npm(&user);
    user.project_file("package.json", r#"{"devDependencies": {"husky": "9"}, "scripts": {"prepare": "husky"}}"#);
    user.project_file(".husky/pre-commit", "exit 1\n");
    check(&user, "npm install >&2; git commit -q --allow-empty -m wrong || echo refused", "refused\n");
}

#[test]
fn direnv_and_mise() {
    let Some(user) = User::new() else { return };
    user.project_file(".envrc", "export FIRST=hello\n");
    user.project_file("mise.toml", "env.SECOND = 'hello'\ntasks.say.run = 'echo $SECOND'\n");
    user.sh("direnv allow; mise trust").exits(0);
    let script = r#"direnv exec . printenv FIRST; mise run say
        echo 'export THIRD=hello' >>.envrc; direnv allow; eval "$(direnv export bash)"; echo $THIRD"#;
    check(&user, script, &"hello\n".repeat(3));
}

#[test]
fn the_agents_own_sandboxes_have_the_same_tools() {
    let Some(home) = Home::new() else { return };
    let registries = Registries::start(&home);
    registries.npm(&home);
    registries.python(&home);
    home.project_file("package.json", r#"{"dependencies": {"greeter": "1"}}"#);
    home.project_file(".envrc", "export WORD=hello\n");
    home.sh("direnv allow").exits(0);
    let script = "cat <<END\nhello\nEND\npnpm install >&2; pnpm exec greeter; uvx greeter; direnv exec . printenv WORD";
    home.project_file("script", script);
    let record = home.task("codex --level work --fence runtime", "%%run zsh -e script 2>errors | xargs; cat errors%%");
    assert_holds(text(&record["answer"]), &["hello hello hello hello"]);
}
