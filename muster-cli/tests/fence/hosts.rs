//! The allow-list, in a network of the test's own, as an ordinary user.

use std::io::Read;
use std::net::TcpStream;
use std::process::Command;

use muster_testbed::{Files, Finished, Internet, Terminal, TestEnv, eventually, program, signal};
use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};

use crate::linux::{drop_root, needs_namespace};
use crate::{fenced, task, test_env, text, texts};

/// The order lets the servers end before the environment looks for what is left.
pub fn online() -> Option<(Internet, TestEnv)> {
    let mut env = test_env();
    env.config("level = 'work'");
    let internet = Internet::start(&mut env)?;
    drop_root(&mut env);
    needs_namespace(&env).map(|()| (internet, env))
}

/// Those of `urls` that answer, under `flags`.
#[track_caller]
fn answering(env: &TestEnv, flags: &str, curl_flags: &str, urls: &str) -> String {
    let script = format!("for url in {urls}; do curl -fsm 20 {curl_flags} $url/hello >&2 && echo $url; done; true");
    fenced(env, flags, &script).exits(0).out.trim().replace('\n', " ")
}

fn ask(env: &TestEnv, id: &str, line: &str) -> String {
    text(&env.ok_with("send --wait --timeout 100", &[id, line])["answer"]).to_owned()
}

fn row<'a>(traffic: &'a Value, host: &str) -> &'a Value {
    traffic["hosts"].as_array().unwrap().iter().find(|row| row["host"] == host).unwrap_or_else(|| panic!("{traffic}"))
}

#[test]
fn only_listed_hosts_and_ports_are_reached() {
    let Some((ref internet, ref env)) = online() else { return };
    let all = format!(
        "https://listed.test http://listed.test https://a.listed.test https://other.test http://{}",
        Internet::PUBLIC
    );
    assert_eq!(answering(env, "", "", &all), all);
    assert_eq!(answering(env, "--allow-host Listed.Test.", "", &all), "https://listed.test http://listed.test");
    assert_eq!(answering(env, "--allow-host listed.test:443 --level read", "", &all), "https://listed.test");
    assert_eq!(answering(env, "--allow-host *.listed.test", "", &all), "https://a.listed.test");
    assert_eq!(answering(env, &format!("--allow-host {}", Internet::PUBLIC), "", &all), "http://203.0.113.7");
    env.config("[fence]\nallow_hosts = ['other.test']");
    assert_eq!(
        answering(env, "--level work --allow-host a.listed.test", "", &all),
        "https://a.listed.test https://other.test"
    );
    assert_eq!(answering(env, "--level read", "", &all), "");
    // Another site at the same address is not reached by its name in a header.
    assert_eq!(answering(env, "--level work", "-H 'Host: hidden.test'", "http://other.test"), "http://other.test");
    assert!(!internet.log().contains("hidden.test"));
}

#[test]
fn launches_share_one_copy_of_a_muster_that_root_has_installed() {
    let Some((ref _internet, ref env)) = program("ssh").and_then(|_| online()) else { return };
    Finished::of(Command::new("chown").arg("root").arg(&env.muster)).exits(0);
    let script = "stat -c 'inode %i has %h names' $MUSTER_SCRATCH/../muster-relay";
    let [first, second] = [(); 2].map(|()| fenced(env, "--allow-host listed.test", script).exits(0).out);
    assert!(first == second && first.contains("has 2 names"), "{first}{second}");
}

#[test]
fn nothing_gets_out_beside_the_proxy() {
    let Some((ref internet, ref env)) = online() else { return };
    let public = Internet::PUBLIC;
    let script = format!(
        "curl -sm 20 --noproxy '*' http://listed.test/direct; curl -sm 20 --noproxy '*' http://{public}/direct
         getent hosts lookup.test; curl -s http://by-proxy.test
         bash -c 'echo packet >/dev/udp/{public}/53'; bash -c 'echo packet >/dev/udp/127.0.0.1/53'
         curl -s http://listed.test/last"
    );
    let run = |flags: &str| env.run_with(&format!("sandbox {flags} -- sh -c"), &[&script]);
    let limited = run("--allow-host listed.test");
    assert_eq!(internet.log().lines().filter(|line| !line.ends_with("/last")).collect::<Vec<_>>(), [""; 0]);
    assert!(limited.out.contains("by-proxy.test:80 is not on the launch's list"), "{limited:?}");
    assert!(limited.err.contains("[muster] refused: by-proxy.test:80"), "{limited:?}");
    run("");
    for sent in ["/direct", "lookup", "by-proxy", "packet"] {
        eventually(sent, || internet.log().contains(sent).then_some(()));
    }
}

#[test]
fn a_private_address_must_be_listed_itself() {
    let Some((ref _internet, ref env)) = online() else { return };
    let through = "--noproxy ''";
    let private =
        "http://inner.test http://local.test http://localhost http://127.0.0.1 http://0x7f.1 http://[::ffff:10.0.0.7]";
    let by_name = "--allow-host inner.test --allow-host local.test --allow-host localhost";
    assert_eq!(answering(env, by_name, through, private), "");
    let refused = fenced(env, by_name, "curl -s http://inner.test");
    assert!(
        refused.out.contains("has the private address 10.0.0.7:80") && refused.err.contains("list 127.0.0.1"),
        "{refused:?}"
    );
    let both = format!("{by_name} --allow-host {}:80", Internet::PRIVATE);
    assert_eq!(answering(env, &both, through, private), "http://inner.test http://[::ffff:10.0.0.7]");
    for listed in ["127.0.0.1:80", "127.0.0.1"] {
        let flags = format!("--allow-host {listed}");
        assert_eq!(
            answering(env, &flags, "", "http://127.0.0.1 http://localhost http://inner.test"),
            "http://127.0.0.1 http://localhost"
        );
    }
}

#[test]
fn its_own_servers_work_and_its_port_is_reached_from_outside() {
    let Some((ref _internet, ref env)) = online() else { return };
    env.init_git();
    let outside = Files::serve(env.path("internet/www"));
    let serve = "/usr/bin/python3 -u -m http.server --bind 127.0.0.1";
    let prompt = format!("{serve} 8000 & {serve} $MUSTER_PORT");
    let record = env.ok_with("run shell --kind task --name a --worktree --allow-host listed.test --prompt", &[&prompt]);
    env.until_output("a", "port 8000");
    env.until_output("a", &format!("port {}", record["port"]));
    assert_eq!(env.sh(&format!("curl -fsS http://localhost:{}/file", record["port"])).exits(0).out, "one\n");
    assert_ne!(env.sh("curl -fsS http://127.0.0.1:8000/file").code, 0);
    let inside = format!(
        "curl -fsS localhost:8000/file; curl -fsS --noproxy '' localhost:8000/file; curl -fsS https://listed.test/hello
         curl -s {0}/hello; curl -fs --noproxy '' {0}/hello",
        outside.url()
    );
    assert_eq!(env.run_with("exec a -- sh -c", &[&inside]).out, "one\none\nhello\n");
    assert_eq!(row(&env.ok("network a"), "listed.test:443")["reached"], 1);
    env.ok("stop a");
    assert_eq!(
        env.run("exec a --allow-host other.test -- curl -fsS https://other.test/hello https://listed.test/hello").out,
        "hello\nhello\n"
    );
    assert_ne!(env.run("exec a -- curl -fsS https://other.test/hello").code, 0);
}

#[test]
fn a_person_sees_what_was_refused_and_admits_it() {
    let Some((ref _internet, ref env)) = online() else { return };
    env.ok("run shell --name a --allow-host listed.test");
    let fetch = |host: &str| ask(env, "a", &format!("curl -s http://{host}/hello"));
    assert_eq!(fetch("listed.test"), "hello");
    assert!(fetch("other.test").starts_with("Refused by Muster: other.test:80"));
    assert_eq!(
        env.until("a", |record| record["limits"]["refused_hosts"] != json!([]))["limits"]["refused_hosts"],
        json!(["other.test:80"])
    );
    Terminal::open(env, "muster top").until("! refused other.test:80");

    ask(env, "a", "! muster allow $MUSTER_LAUNCH_ID other.test");
    assert!(fetch("other.test").starts_with("Refused"));
    assert_eq!(texts(&env.ok("allow a other.test")["limits"]["allow_hosts"]), ["listed.test", "other.test"]);
    assert_eq!(fetch("other.test"), "hello");
    let live = env.ok("network a");
    assert_eq!([&row(&live, "other.test:80")["refused"], &row(&live, "other.test:80")["reached"]], [2, 1]);
    let listed = row(&live, "listed.test:80");
    assert!(listed["sent"].as_u64() > Some(20) && listed["received"].as_u64() > Some(6), "{live}");

    env.ok("stop a");
    assert_eq!(env.ok("network a"), live);
    assert!(env.run("report --format human").out.contains("refused other.test:80"));
    env.run("allow a inner.test").fails_with(&["has ended", "--allow-host inner.test"]);
    env.ok("resume a");
    assert_eq!([fetch("other.test"), fetch("a.listed.test")[..7].to_owned()], ["hello", "Refused"]);
}

#[test]
fn the_setup_and_the_check_are_held_to_the_list_too() {
    let Some((ref internet, ref env)) = online() else { return };
    env.init_git();
    let tries = "curl -fs https://listed.test/hello && ! curl -s https://other.test/hello";
    env.write("work/.muster.toml", format!("check = '{tries}'\nworktree.setup = '{tries}'"));
    assert_eq!(task(env, "shell --worktree --allow-host listed.test --name a", "touch new")["verdict"], "passed");
    assert_eq!(row(&env.ok("network a"), "other.test:443")["refused"], 2);
    assert!(!internet.log().contains("other.test"));
}

#[test]
fn the_users_own_proxy_is_honoured() {
    let Some((ref internet, ref mut env)) = online() else { return };
    env.set("HTTPS_PROXY", "http://me:made-up@inner.test:3128");
    env.set("http_proxy", "me:made-up@inner.test:3128");
    env.set("NO_PROXY", "listed.test");
    let script = "curl -fsS https://far.test/hello http://far.test/ https://listed.test/hello; ! curl -s https://other.test; ! env | grep made''-up";
    let record = task(env, "shell --allow-host far.test --allow-host listed.test", script);
    assert!(text(&record["answer"]).starts_with("hello\nfrom the proxy\nhello"), "{record}");
    let log = internet.log();
    let proxied: Vec<&str> =
        log.lines().filter_map(|line| line.strip_prefix("proxy Basic bWU6bWFkZS11cA== ")).collect();
    assert_eq!(proxied, ["CONNECT far.test:443", "GET http://far.test/"]);
    assert_eq!(env.files_holding("made-up"), [""; 0]);
    env.set("HTTPS_PROXY", "ftp://inner.test");
    env.run("run shell --allow-host far.test").fails_with(&["HTTPS_PROXY", "http://HOST:PORT"]);
}

#[test]
fn a_flood_an_endless_header_and_stalled_clients_cost_bounded_memory() {
    let Some((ref _internet, ref env)) = online() else { return };
    let pid = env.ok("run shell --name a --allow-host listed.test")["supervisor_pid"].take();
    env.ok("run shell --name beside --allow-host listed.test");
    env.write("work/flood.py", include_str!("flood.py"));
    env.ok("send a '/usr/bin/python3 flood.py'");
    env.until_output("a", "flooded");
    assert_eq!(ask(env, "beside", "curl -s https://listed.test/hello"), "hello");
    let traffic = env.ok("network a");
    assert_eq!((traffic["hosts"].as_array().unwrap().len(), &row(&traffic, "*")["refused"]), (1001, &json!(500)));
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse::<u64>().ok());
    assert!(kilobytes < Some(100_000), "{status}");
    env.ok("interrupt a");
    assert_eq!(ask(env, "a", "curl -s https://listed.test/hello"), "hello");
}

#[test]
fn without_its_proxy_a_launch_has_no_network_and_its_record_says_why() {
    let Some((ref _internet, ref env)) = online() else { return };
    env.sh("mkfifo gate").exits(0);
    let script = "trap '' HUP PIPE; cat gate; curl -s https://listed.test/hello >got; echo $? >code; cat gate";
    let record = env.ok_with("run shell --kind task --name a --allow-host listed.test --prompt", &[script]);
    let gate = std::fs::File::create(env.work.join("gate")).unwrap();
    signal(record["supervisor_pid"].as_i64().unwrap() as i32, SIGKILL);
    drop(gate);
    assert_eq!(eventually("the attempt", || env.read("work/code").trim().parse::<i32>().ok()), 7);
    assert_eq!(env.ok("show a")["limits"]["network_error"], "its proxy has died with its supervisor");
}

#[test]
fn root_is_held_too_and_a_published_port_is_free_after_the_end() {
    let mut env = test_env();
    let Some(_internet) = Internet::start(&mut env) else { return };
    assert_eq!(
        answering(&env, "--allow-host listed.test", "", "https://listed.test https://other.test"),
        "https://listed.test"
    );
    if program("nsenter").is_some() {
        fenced(&env, "--allow-host listed.test", &format!("! nsenter --net=/proc/{}/ns/net true", std::process::id()))
            .exits(0);
    }
    env.init_git();
    let port =
        env.ok("run shell --name a --level work --worktree --allow-host listed.test")["port"].as_u64().unwrap() as u16;
    let mut unserved = TcpStream::connect(("127.0.0.1", port)).unwrap();
    assert_eq!(unserved.read(&mut [0]).unwrap(), 0);
    env.ok("stop a");
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[test]
fn a_list_that_cannot_be_enforced_is_refused_before_the_start() {
    let env = test_env();
    for (flags, words) in [
        ("--allow-host https://a.test/x", ["`https://a.test/x` is not a host", "no scheme"]),
        ("--allow-host a.test:http", ["`a.test:http` is not a host", "port"]),
        ("--allow-host a.test --level normal", ["takes a fence", "--level work"]),
        ("--allow-host a.test --network off", ["--network off", "only one"]),
    ] {
        let refused = env.run(&format!("run shell {flags}"));
        assert!(refused.code != 0 && words.iter().all(|word| refused.err.contains(word)), "{refused:?}");
    }
    env.config("fence.allow_hosts = ['a b']");
    env.run("run shell").fails_with(&["allow_hosts", "`a b` is not a host"]);
    env.config("fence.namespace = false");
    env.run("run shell --allow-host a.test").fails_with(&["namespace"]);
    assert_eq!(env.ok("list"), json!([]));
    env.ok("run shell --name plain --level normal");
    env.run("network plain").fails_with(&["no allow-list", "--allow-host"]);
}

#[test]
fn an_unconfined_launch_is_told_that_it_has_no_list_and_its_projects_check_still_has_it() {
    let Some((ref _internet, ref env)) = online() else { return };
    env.init_git();
    env.config("fence.allow_hosts = ['listed.test']");
    env.write(
        "work/.muster.toml",
        "check = 'curl -fs https://listed.test/hello && ! curl -s https://other.test/hello'",
    );
    let record = task(env, "shell --level normal", "curl -fs https://other.test/hello");
    assert!(
        record["verdict"] == "passed" && text(&record["warnings"][0]).contains("do not hold at this level"),
        "{record}"
    );
}
