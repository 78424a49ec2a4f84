//! What an allow-list costs.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use super::crowd::own_memory;
use super::measure::{median, report, time};
use super::roomy_env;

const PAIRS: usize = 61;
const CONNECTIONS: usize = 500;
const DOWNLOAD_BYTES: u64 = 1_000_000_000;
const SESSIONS: usize = 20;
static BLOCK: [u8; 1 << 18] = [0; _];

/// Answers `/N` with N bytes, and hangs up.
fn answer(mut client: TcpStream) -> std::io::Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let header: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let length = header.first().and_then(|line| line.split(['/', '?', ' ']).nth(2)?.parse().ok()).unwrap_or(0);
    client.write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n").as_bytes())?;
    (0..length).step_by(BLOCK.len()).try_for_each(|sent| client.write_all(&BLOCK[..BLOCK.len().min(length - sent)]))
}

/// The median of what `limited` takes beyond `plain`, taking turns to go first.
fn added(pairs: usize, plain: impl Fn() -> f64, limited: impl Fn() -> f64) -> f64 {
    median((0..pairs).map(|index| if index % 2 == 0 { limited() - plain() } else { -plain() + limited() }))
}

pub fn allow_list(muster: &Path) {
    let env = roomy_env(muster);
    let listener = TcpListener::bind("127.0.0.1:0").expect("loopback is up");
    let address = listener.local_addr().expect("it is bound");
    std::thread::spawn(move || listener.incoming().try_for_each(|client| answer(client?)));
    let (plain, limited) = ("--level work".to_owned(), format!("--level work --allow-host {address}"));

    let start = |flags: &str| {
        let taken = time(env.muster(&format!("run shell --name timed --kind task --prompt 'sleep 100' {flags}"), &[]));
        env.ok("stop timed");
        taken
    };
    report("Added to a start by an allow-list", added(PAIRS, || start(&plain), || start(&limited)), 10.0, "ms");

    let curl = |flags: &str, path: &str| {
        format!("sandbox {flags} -- curl -fsS --noproxy '' --proxytunnel http://{address}/{path}")
    };
    let connect =
        |flags: &str| time(env.muster(&curl(flags, &format!("0?[1-{CONNECTIONS}]")), &[])) / CONNECTIONS as f64;
    report("Added to a connection", added(11, || connect(&plain), || connect(&limited)), 1.0, "ms");

    let download = format!("{DOWNLOAD_BYTES} -o /dev/null");
    let seconds = median((0..5).map(|_| time(env.muster(&curl(&limited, &download), &[])))) / 1e3;
    report("A download of 1 GB through it (4 s is 2 Gbit/s)", seconds, 4.0, "s");

    let memory = |flags: &str| {
        for n in 0..SESSIONS {
            env.ok(&format!("run shell --name s{n} {flags}"));
            env.ok(&format!(
                "send s{n} --wait 'curl -s --noproxy \"\" -p -o /dev/null http://{address}/{DOWNLOAD_BYTES}'"
            ));
        }
        let each = own_memory(&env) / SESSIONS as f64;
        env.ok("stop --all");
        env.assert_nothing_left();
        each
    };
    report("Memory added to a launch, after such a download", memory(&limited) - memory(&plain), 2.0, "MB");
}
