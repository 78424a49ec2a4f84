//! A session's terminal: the agent's pty, the screen model, and everyone who watches or types.

mod draft;
mod keyboard;
mod output_queue;
mod suspend;
mod viewer;

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::io;
use std::rc::{Rc, Weak};

use tokio::sync::{Mutex, Notify, watch};
use tokio::time::Instant;

use self::draft::Draft;
pub(crate) use self::keyboard::Keyboard;
pub(crate) use self::output_queue::OutputQueue;
use self::viewer::{Viewer, ViewerSizes};
use crate::error::{Tolerate, Trace};
use crate::screen::{Screen, Scrollback, ShellPrompt};
use crate::sys::terminal::{Pty, Size};

/// The most that [`Console::catch_up`] reads. It is more than a pty holds, so only a process that still writes hits it.
const BACKLOG_BYTES: usize = 256 << 10;

pub(crate) struct Console {
    pty: Pty,
    screen: RefCell<Screen>,
    output_queues: RefCell<Vec<Weak<OutputQueue>>>,
    /// Nothing behind the host's terminal answers queries.
    headless: bool,
    viewers: RefCell<ViewerSizes>,
    title: RefCell<Title>,
    /// Held by whoever is typing, so that two never interleave.
    keys: Mutex<()>,
    /// Held for one write, so that nothing lands inside a paste.
    writing: Mutex<()>,
    draft: RefCell<Draft>,
    /// Notified when a person presses Ctrl-Z.
    ctrl_z: Notify,
    /// The latest prompt that a shell marked, and how many it has marked.
    prompt: Cell<(u64, Option<ShellPrompt>)>,
    /// The time of the last output or input.
    active: watch::Sender<Instant>,
}

#[derive(Default)]
struct Title {
    text: String,
    /// The agent may replace it.
    yields: bool,
    is_due: bool,
}

impl Console {
    pub fn open(size: Size, scrollback: Scrollback, headless: bool) -> io::Result<Self> {
        Ok(Self {
            pty: Pty::open(size)?,
            screen: RefCell::new(Screen::new(size, scrollback)),
            output_queues: RefCell::default(),
            headless,
            viewers: RefCell::default(),
            title: RefCell::default(),
            keys: Mutex::default(),
            writing: Mutex::default(),
            draft: RefCell::default(),
            ctrl_z: Notify::new(),
            prompt: Cell::default(),
            active: watch::Sender::new(Instant::now()),
        })
    }

    pub fn pty(&self) -> &Pty {
        &self.pty
    }

    pub fn screen(&self) -> Ref<'_, Screen> {
        self.screen.borrow()
    }

    pub fn screen_mut(&self) -> RefMut<'_, Screen> {
        self.screen.borrow_mut()
    }

    pub fn prompt(&self) -> (u64, Option<ShellPrompt>) {
        self.prompt.get()
    }

    /// Wakes at each output or input, with its time.
    pub fn changes(&self) -> watch::Receiver<Instant> {
        self.active.subscribe()
    }

    pub fn touch(&self) {
        self.active.send_replace(Instant::now());
    }

    pub fn has_viewers(&self) -> bool {
        self.viewers.borrow().latest().is_some()
    }

    /// A copy of all output from now on, for as long as the queue is kept.
    pub fn output_queue(&self) -> Rc<OutputQueue> {
        let output_queue = Rc::new(OutputQueue::default());
        self.output_queues.borrow_mut().push(Rc::downgrade(&output_queue));
        output_queue
    }

    pub fn attach(&self, size: Size) -> Viewer<'_> {
        Viewer::new(self, size)
    }

    /// The bytes that bring a terminal up to date.
    pub fn redraw(&self) -> Vec<u8> {
        [self.screen().redraw(), self.title_sequence()].concat()
    }

    pub fn resize(&self, size: Size) {
        self.screen_mut().resize(size);
        self.pty.resize(size);
    }

    /// `text` holds no control characters. If it `yields`, the agent may replace it.
    pub fn set_title(&self, text: &str, yields: bool) {
        *self.title.borrow_mut() = Title { text: text.to_owned(), yields, is_due: true };
        self.send_title_if_due();
    }

    fn title_sequence(&self) -> Vec<u8> {
        format!("\x1b]2;{}\x07", self.title.borrow().text).into_bytes()
    }

    fn send_title_if_due(&self) {
        if self.title.borrow().is_due && self.screen().is_between_sequences() {
            self.title.borrow_mut().is_due = false;
            self.broadcast(&self.title_sequence());
        }
    }

    fn live_queues(&self) -> Vec<Rc<OutputQueue>> {
        let mut output_queues = self.output_queues.borrow_mut();
        output_queues.retain(|output_queue| output_queue.strong_count() > 0);
        output_queues.iter().filter_map(Weak::upgrade).collect()
    }

    fn broadcast(&self, bytes: &[u8]) {
        for output_queue in self.live_queues() {
            output_queue.push(bytes);
        }
    }

    /// Passes the agent's output to the model and to every output queue, and brings the agent back from Ctrl-Z.
    /// It ends only on an error.
    pub async fn relay(&self) -> io::Result<()> {
        tokio::select! {
            ended = self.relay_output() => ended,
            never = suspend::continue_after_ctrl_z(&self.pty, &self.ctrl_z) => match never {},
        }
    }

    async fn relay_output(&self) -> io::Result<()> {
        let mut buffer = vec![0; 16 << 10];

        loop {
            let length = self.pty.master.read(&mut buffer).await?;
            if length == 0 {
                return Ok(());
            }
            self.show(&buffer[..length]);

            for output_queue in self.live_queues() {
                output_queue.room().await;
            }
            // Otherwise a flood of output would keep the terminals from being written, and a `stop` from being heard.
            tokio::task::yield_now().await;
        }
    }

    /// Takes in what the agent has printed but the relay has not yet read.
    pub fn catch_up(&self) {
        let mut buffer = [0; 4096];
        let mut relayed = 0;
        while relayed < BACKLOG_BYTES
            && let Ok(length @ 1..) = self.pty.master.read_now(&mut buffer)
        {
            self.show(&buffer[..length]);
            relayed += length;
        }
    }

    fn show(&self, bytes: &[u8]) {
        let notices = self.screen_mut().feed(bytes);
        self.broadcast(bytes);
        if self.headless && !self.has_viewers() && !notices.answers.is_empty() {
            // An agent that asks without ever reading fills its input; it then goes unanswered.
            nix::unistd::write(&self.pty.master, &notices.answers)
                .tolerate(io::ErrorKind::WouldBlock)
                .or_trace("answer the agent's terminal query");
        }
        if notices.prompt.is_some() {
            self.prompt.set((self.prompt.get().0 + 1, notices.prompt));
        }
        if notices.set_title && !self.title.borrow().yields {
            self.title.borrow_mut().is_due = true;
        }
        self.send_title_if_due();
        self.touch();
    }

    /// Passes on what a person typed, once Muster is not in the middle of typing.
    pub async fn forward_input(&self, bytes: &[u8]) -> io::Result<()> {
        // An agent may read nothing else until its terminal has replied, so a reply does not wait.
        let is_reply = self.keys.try_lock().is_err() && draft::is_reply(bytes);
        let _keys_guard = if is_reply { None } else { Some(self.keys.lock().await) };
        self.draft.borrow_mut().note(bytes);
        if self.draft.borrow_mut().take_ctrl_z() {
            self.ctrl_z.notify_one();
        }
        self.touch();
        self.write(bytes).await
    }

    async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let _writing_guard = self.writing.lock().await;
        self.pty.master.write_all(bytes).await
    }

    /// Whether a person has typed something and not yet sent or cleared it.
    pub fn has_draft(&self) -> bool {
        self.draft.borrow().is_open()
    }

    /// For when more is known about the agent's input than the keys suggest.
    pub fn set_draft(&self, is_open: bool) {
        *self.draft.borrow_mut() = Draft::known(is_open);
    }

    /// Takes the keyboard. People's keys wait until it is dropped.
    pub async fn keyboard(&self) -> Keyboard<'_> {
        Keyboard::new(self, self.keys.lock().await)
    }
}
