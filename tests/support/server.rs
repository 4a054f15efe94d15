//! An HTTP/1.1 server that records every connection and request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With its query.
    pub path: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Reads the next request; none when the stream ends or breaks first.
    pub fn read(stream: &mut impl BufRead) -> Option<Self> {
        let first = line(stream)?;
        let mut words = first.split(' ').map(str::to_owned);
        let mut request = Self {
            method: words.next()?,
            path: words.next()?,
            headers: Vec::new(),
            body: Vec::new(),
        };
        while let Some((name, value)) = line(stream)?.split_once(':') {
            request
                .headers
                .push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        if request.header("transfer-encoding").is_some() {
            loop {
                let size = u64::from_str_radix(&line(stream)?, 16).ok()?;
                stream.take(size).read_to_end(&mut request.body).ok()?;
                line(stream)?;
                if size == 0 {
                    break;
                }
            }
        } else if let Some(length) = request.header("content-length") {
            stream
                .take(length.parse().ok()?)
                .read_to_end(&mut request.body)
                .ok()?;
        }
        Some(request)
    }
}

fn line(stream: &mut impl BufRead) -> Option<String> {
    let mut line = String::new();
    (stream.read_line(&mut line).ok()? > 0).then(|| line.trim_end().to_owned())
}

/// A whole response, as bytes.
pub fn respond(status: u16, content_type: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    let head = format!(
        "HTTP/1.1 {status} X\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

pub struct Server {
    pub address: SocketAddr,
    connections: Arc<AtomicUsize>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Answers `hello` to everything.
    pub fn hello(address: &str) -> Self {
        Self::start(address, |_| respond(200, "text/plain", "hello"))
    }

    pub fn start(
        address: &str,
        answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        Self::start_over(address, |stream| stream, answer)
    }

    /// As `start`, with each connection passed through `wrap`, which can add TLS.
    pub fn start_over<S: Read + Write + Send + 'static>(
        address: &str,
        wrap: impl Fn(std::net::TcpStream) -> S + Send + 'static,
        answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            connections: Arc::default(),
            requests: Arc::default(),
        };
        let (connections, requests, answer) = (
            server.connections.clone(),
            server.requests.clone(),
            Arc::new(answer),
        );
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                connections.fetch_add(1, Ordering::SeqCst);
                let (mut stream, requests, answer) = (
                    BufReader::new(wrap(stream)),
                    requests.clone(),
                    answer.clone(),
                );
                std::thread::spawn(move || {
                    while let Some(request) = Request::read(&mut stream) {
                        requests.lock().unwrap().push(request.clone());
                        let sent = stream.get_mut().write_all(&answer(&request));
                        if sent.and_then(|()| stream.get_mut().flush()).is_err()
                            || request.header("connection") == Some("close")
                        {
                            break;
                        }
                    }
                });
            }
        });
        server
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}
