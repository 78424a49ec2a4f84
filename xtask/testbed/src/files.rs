//! A web server for a directory, which stands in for a package registry.
//!
//! It closes each connection after one request. `tiny_http` cannot, and may leave one of Maven's parallel connections
//! waiting for ever.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};

/// A server on loopback, for as long as its directory exists.
pub struct Files(SocketAddr);

impl Files {
    /// Serves what is in `dir` at the time of each request. A directory is served by its `index.html`.
    pub fn serve(dir: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback is up");
        let address = listener.local_addr().expect("it is bound");
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| dir.exists()) {
                let dir = dir.clone();
                std::thread::spawn(move || respond(client, &dir));
            }
        });
        Self(address)
    }

    /// Where it listens.
    pub fn url(&self) -> String {
        format!("http://{}", self.0)
    }
}

fn respond(mut client: TcpStream, dir: &Path) -> std::io::Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some((method, target)) = request.first().and_then(|line| line.split_once(" /")) else { return Ok(()) };
    let path = dir.join(target.split([' ', '?']).next().unwrap_or_default());
    let (path, kind) =
        if path.is_dir() { (path.join("index.html"), "text/html") } else { (path, "application/octet-stream") };
    let (status, content) = std::fs::read(path).map_or(("404 Not Found", Vec::new()), |content| ("200 OK", content));
    let date = jiff::Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT");
    let head = format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\ndate: {date}\r\ncache-control: max-age=86400\r\n\
         content-type: {kind}\r\ncontent-length: {}\r\n\r\n",
        content.len()
    );
    client.write_all(&[head.as_bytes(), if method == "GET" { &content } else { &[] }].concat())
}
