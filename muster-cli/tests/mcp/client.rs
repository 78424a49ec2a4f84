//! An MCP client that writes lines as they are given, so that it can misbehave too.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use muster_testbed::{TEST_TIMEOUT, TestEnv, eventually};
use serde_json::{Value, json};

use crate::{assert_holds, each, text};

pub struct Client {
    pub server: Child,
    messages: Receiver<Value>,
    /// What came while something else was awaited.
    pub passed_over: Vec<Value>,
    pub greeting: Value,
    last_id: u64,
}

impl Client {
    /// Starts `muster` with the words of `line`.
    pub fn of(env: &TestEnv, line: &str) -> Self {
        Self::start(env.muster(line, &[])).greeted()
    }

    pub fn start(mut command: Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (lines, (sender, messages)) = (BufReader::new(server.stdout.take().unwrap()).lines(), channel());
        let parse = |line: String| serde_json::from_str(&line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(parse(line))));
        Self { server, messages, passed_over: Vec::new(), greeting: Value::Null, last_id: 0 }
    }

    pub fn greeted(mut self) -> Self {
        let who = json!({"name": "test", "version": "0"});
        self.greeting =
            self.ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": who}));
        self.notify("notifications/initialized", json!({}));
        self
    }

    pub fn write(&mut self, line: impl AsRef<[u8]>) {
        self.server.stdin.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(json!({"method": method, "params": params, "jsonrpc": "2.0", "id": self.last_id}).to_string());
        self.last_id
    }

    /// The first message for which `is_wanted` holds.
    #[track_caller]
    pub fn until(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let began = std::time::Instant::now();
        loop {
            if let Some(at) = self.passed_over.iter().position(&is_wanted) {
                return self.passed_over.remove(at);
            }
            match self.messages.recv_timeout(TEST_TIMEOUT.saturating_sub(began.elapsed())) {
                Ok(message) => self.passed_over.push(message),
                Err(cause) => panic!("{cause}, after {:?}", self.passed_over),
            }
        }
    }

    #[track_caller]
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params);
        self.until(|message| message["id"] == id)["result"].take()
    }

    pub fn tools(&mut self) -> Vec<String> {
        each(&self.ask("tools/list", json!({}))["tools"], "name").into_iter().map(str::to_owned).collect()
    }

    /// Calls a tool, asking for progress under the token `tool`.
    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.request("tools/call", json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": tool}}))
    }

    #[track_caller]
    pub fn progress(&mut self, tool: &str) -> Value {
        self.until(|message| message["params"]["progressToken"] == tool)["params"].take()
    }

    /// The JSON of a call's one text item.
    #[track_caller]
    pub fn finish(&mut self, id: u64) -> Result<Value, Value> {
        let reply = self.until(|message| message["id"] == id);
        let Some([item]) = reply["result"]["content"].as_array().map(Vec::as_slice) else { panic!("{reply}") };
        let value = serde_json::from_str(text(&item["text"])).unwrap();
        if reply["result"]["isError"] == true { Err(value) } else { Ok(value) }
    }

    #[track_caller]
    pub fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        self.finish(id).unwrap()
    }

    /// Asserts that the call fails with an error of `kind` that holds `words`, and gives its text.
    #[track_caller]
    pub fn fails(&mut self, tool: &str, arguments: Value, kind: &str, words: &str) -> String {
        let id = self.begin(tool, arguments);
        let error = self.finish(id).unwrap_err();
        assert_holds(text(&error["error"]), words);
        assert_eq!(error["kind"], kind, "{error}");
        text(&error["error"]).to_owned()
    }

    #[track_caller]
    pub fn assert_lacks(&mut self, tool: &str) {
        let id = self.begin(tool, json!({}));
        let error = self.until(|message| message["id"] == id)["error"].take();
        assert_eq!([&error["code"], &error["data"]["kind"]], [&json!(-32602), &json!("refused")]);
        assert_holds(text(&error["message"]), &format!("no tool called `{tool}`"));
    }

    /// Closes the server's input, and gives its exit code.
    pub fn hang_up(&mut self) -> Option<i32> {
        drop(self.server.stdin.take());
        eventually("the server to exit", || self.server.try_wait().unwrap()).code()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Err(cause) = self.server.kill().and_then(|()| self.server.wait()) {
            eprintln!("could not end the MCP server: {cause}");
        }
    }
}

/// `base`, with the fields of `more` on top.
pub fn with(base: &Value, more: Value) -> Value {
    base.as_object().unwrap().clone().into_iter().chain(more.as_object().unwrap().clone()).collect()
}
