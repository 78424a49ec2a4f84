//! A Cargo registry on the loopback interface, with just enough of the API to publish to.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tiny_http::{Request, Response, Server};

pub struct Registry {
    server: Arc<Server>,
    shelf: Arc<Mutex<Shelf>>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shelf {
    /// Each upload's index entry and archive, in order of arrival.
    uploads: Vec<(Value, Vec<u8>)>,
    is_closed: bool,
}

impl Registry {
    pub fn start() -> Self {
        let (server, shelf) = (Arc::new(Server::http("127.0.0.1:0").unwrap()), Arc::<Mutex<Shelf>>::default());
        let (serving, shelved) = (Arc::clone(&server), Arc::clone(&shelf));
        let thread = std::thread::spawn(move || {
            for mut request in serving.incoming_requests() {
                let answer = shelved.lock().unwrap().answer(&mut request, &format!("http://{}", serving.server_addr()));
                let (status, body) = answer.map_or_else(|status| (status, Vec::new()), |body| (200, body));
                if let Err(cause) = request.respond(Response::from_data(body).with_status_code(status)) {
                    eprintln!("the registry could not reply: {cause}");
                }
            }
        });
        Self { server, shelf, thread: Some(thread) }
    }

    pub fn index(&self) -> String {
        format!("sparse+http://{}/index/", self.server.server_addr())
    }

    pub fn uploads(&self) -> Vec<String> {
        self.shelf.lock().unwrap().uploads.iter().map(|(entry, _)| label(entry)).collect()
    }

    pub fn refuse_uploads(&self) {
        self.shelf.lock().unwrap().is_closed = true;
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.server.unblock();
        self.thread.take().map(JoinHandle::join);
    }
}

fn label(entry: &Value) -> String {
    format!("{} {}", entry["name"].as_str().unwrap(), entry["vers"].as_str().unwrap())
}

impl Shelf {
    fn answer(&mut self, request: &mut Request, origin: &str) -> Result<Vec<u8>, u16> {
        let url = request.url().to_owned();
        match url.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["index", "config.json"] => Ok(json!({"dl": format!("{origin}/dl"), "api": origin}).to_string().into()),
            ["index", .., name] => {
                let entries = self.uploads.iter().filter(|(entry, _)| entry["name"] == name);
                let lines: String = entries.map(|(entry, _)| format!("{entry}\n")).collect();
                if lines.is_empty() { Err(404) } else { Ok(lines.into()) }
            }
            ["dl", name, version, _] => {
                let upload = self.uploads.iter().find(|(entry, _)| label(entry) == format!("{name} {version}"));
                upload.map(|(_, archive)| archive.clone()).ok_or(404)
            }
            ["api", "v1", "crates", "new"] if !self.is_closed => {
                let mut body = Vec::new();
                request.as_reader().read_to_end(&mut body).unwrap();
                self.shelve(&body);
                Ok("{}".into())
            }
            _ => Err(403),
        }
    }

    /// An upload is JSON and then the archive, each after its length.
    fn shelve(&mut self, body: &[u8]) {
        let (length, rest) = body.split_first_chunk().unwrap();
        let (entry, rest) = rest.split_at(u32::from_le_bytes(*length) as usize);
        let (mut entry, archive): (Value, _) = (serde_json::from_slice(entry).unwrap(), &rest[4..]);
        for dependency in entry["deps"].as_array_mut().unwrap() {
            dependency["req"] = dependency["version_req"].take();
        }
        entry["cksum"] = Sha256::digest(archive).iter().map(|byte| format!("{byte:02x}")).collect::<String>().into();
        self.uploads.push((entry, archive.to_vec()));
    }
}
