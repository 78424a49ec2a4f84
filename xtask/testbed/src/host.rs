//! Another machine: an environment of its own, behind a real sshd and a link that a test can spoil.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use crate::{Sshd, TestEnv, program};

/// It derefs to its environment.
pub struct OtherHost {
    wire: Arc<Wire>,
    port: u16,
    _sshd: Sshd,
    env: TestEnv,
}

#[derive(Default)]
struct Wire {
    state: Mutex<State>,
    changed: Condvar,
    /// To the host, and from it.
    bytes: [AtomicU64; 2],
}

#[derive(Default)]
struct State {
    is_cut: bool,
    is_silent: bool,
    is_over: bool,
    delay: Duration,
    open: Vec<TcpStream>,
}

impl std::ops::Deref for OtherHost {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.env
    }
}

impl OtherHost {
    /// Lets `ssh NAME` in `near` log in to `env`, with that one's variables and in its home.
    #[track_caller]
    pub fn start(near: &TestEnv, name: &str, env: TestEnv) -> Option<Self> {
        let (ssh, sshd) = (program("ssh")?, Sshd::start(&env)?);
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback is up");
        let (port, root) = (listener.local_addr().expect("it is bound").port(), near.path("").display().to_string());
        near.sh(&format!("[ -e {root}key ] || ssh-keygen -qt ed25519 -N '' -f {root}key")).exits(0);
        // sshd starts in the home that the system has for the user.
        env.write(
            "authorized_keys",
            format!(r#"command="cd; eval \"$SSH_ORIGINAL_COMMAND\"" {}"#, near.read("key.pub")),
        );
        near.write(format!("known_hosts.{name}"), format!("[127.0.0.1]:{port} {}", env.read("host.pub")));
        let user = if env.user.is_some() { "User alice\n" } else { "" };
        let entry = format!(
            "Host {name}\nHostName 127.0.0.1\nPort {port}\n{user}IdentityFile {root}key\nIdentitiesOnly yes\nIdentityAgent none\n\
             UserKnownHostsFile {root}known_hosts.{name}\nKexAlgorithms curve25519-sha256\n"
        );
        near.write("ssh_config", near.read("ssh_config") + &entry);
        // ssh does not look for its config by `HOME`.
        near.install("ssh", &format!("#!/bin/sh\nexec {} -F {root}ssh_config \"$@\"\n", ssh.display()));
        let wire = Arc::<Wire>::default();
        let (relay, target) = (Arc::clone(&wire), sshd.port);
        std::thread::spawn(move || listener.incoming().flatten().all(|client| relay.connect(client, target)));
        Some(Self { wire, port, _sshd: sshd, env })
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.wire.state.lock().expect("no holder panics");
        change(&mut state);
        if state.is_cut {
            state.open.drain(..).for_each(close);
        }
        self.wire.changed.notify_all();
    }

    /// Closes each connection, and each new one.
    pub fn cut(&self) {
        self.change(|state| state.is_cut = true);
    }

    /// Passes nothing on, and closes nothing, as when a machine is asleep.
    pub fn silence(&self) {
        self.change(|state| state.is_silent = true);
    }

    /// Holds all bytes back for this long, each way.
    pub fn delay(&self, delay: Duration) {
        self.change(|state| state.delay = delay);
    }

    /// Undoes [`Self::cut`] and [`Self::silence`].
    pub fn restore(&self) {
        self.change(|state| (state.is_cut, state.is_silent) = (false, false));
    }

    /// How many bytes have gone to it and come from it since the last call.
    pub fn take_traffic(&self) -> [u64; 2] {
        self.wire.bytes.each_ref().map(|count| count.swap(0, Ordering::Relaxed))
    }
}

fn close(stream: TcpStream) {
    if stream.shutdown(Shutdown::Both).is_err() {
        // Its other end has closed it already.
    }
}

impl Wire {
    /// Says whether to go on listening.
    fn connect(self: &Arc<Self>, client: TcpStream, port: u16) -> bool {
        let mut state = self.state.lock().expect("no holder panics");
        if !state.is_cut {
            let server = TcpStream::connect(("127.0.0.1", port)).expect("sshd listens");
            let copy = |stream: &TcpStream| stream.try_clone().expect("there are descriptors");
            for (way, from, to) in [(0, &client, &server), (1, &server, &client)] {
                to.set_nodelay(true).expect("it is a socket");
                state.open.push(copy(from));
                let (wire, from, to) = (Arc::clone(self), copy(from), copy(to));
                std::thread::spawn(move || wire.carry(way, from, to));
            }
        }
        !state.is_over
    }

    fn carry(self: Arc<Self>, way: usize, mut from: TcpStream, mut to: TcpStream) {
        let (sender, pieces) = std::sync::mpsc::sync_channel::<(Instant, Vec<u8>)>(64);
        std::thread::spawn(move || {
            let mut bytes = vec![0; 64 << 10];
            while let Ok(length @ 1..) = from.read(&mut bytes)
                && sender.send((Instant::now(), bytes[..length].to_vec())).is_ok()
            {}
        });
        for (at, piece) in pieces {
            let state = self.state.lock().expect("no holder panics");
            let delay = self
                .changed
                .wait_while(state, |state| state.is_silent && !state.is_cut)
                .expect("no holder panics")
                .delay;
            std::thread::sleep(delay.saturating_sub(at.elapsed()));
            self.bytes[way].fetch_add(piece.len() as u64, Ordering::Relaxed);
            if to.write_all(&piece).is_err() {
                break;
            }
        }
        close(to);
    }
}

impl Drop for OtherHost {
    fn drop(&mut self) {
        self.change(|state| (state.is_cut, state.is_over) = (true, true));
        // A connection wakes the thread, which then sees the flag.
        if let Err(cause) = TcpStream::connect(("127.0.0.1", self.port)) {
            eprintln!("could not wake the relay: {cause}");
        }
    }
}
