//! A world whose test names lead to its own loopback, and a CA for its servers.

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use crate::support::{Authority, Outcome, Request, Run, Server, World, respond};

/// Every name that a test server has. In the cage each is pinned to the test's loopback.
pub const NAMES: [&str; 5] = [
    "a.test",
    "b.test",
    "evil.test",
    "api.anthropic.com",
    "platform.claude.com",
];
/// Starts a command that ignores the proxy, as many clients do.
pub const DIRECT: &str = "env no_proxy='*' NO_PROXY='*'";

pub struct Net {
    pub world: World,
    pub ca: Authority,
}

impl Net {
    pub fn new() -> Self {
        let world = World::new();
        let hosts = format!("127.0.0.1 localhost unpinned.test {}\n", NAMES.join(" "));
        for (name, contents) in [
            ("hosts", hosts.as_str()),
            ("resolv.conf", "nameserver 127.0.0.1\n"),
        ] {
            let file = world.root.join(name);
            std::fs::write(&file, contents).unwrap();
            world.admin(&format!("mount --bind {} /etc/{name}", file.display()));
        }
        Self {
            ca: Authority::new(&world),
            world,
        }
    }

    pub fn https(&self, answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Server {
        self.ca.server("127.0.0.1:443", &NAMES, answer)
    }

    pub fn hello(&self) -> Server {
        self.ca.hello("127.0.0.1:443", &NAMES)
    }

    /// `blindado run FLAGS`, up to where the command goes.
    pub fn launcher(&self, flags: &str) -> Command {
        let mut command = self.world.blindado(&["run"]);
        for name in NAMES {
            command.arg(format!("--resolve={name}=127.0.0.1"));
        }
        command.args(flags.split_whitespace()).arg("--");
        command.env("SSL_CERT_FILE", &self.ca.file);
        command
    }

    pub fn cage(&self, flags: &str, script: &str) -> Command {
        let mut command = self.launcher(flags);
        command.args(["/bin/sh", "-ec", script]);
        command
    }

    pub fn caged(&self, flags: &str, script: &str) -> Outcome {
        self.cage(flags, script).run()
    }

    /// The same script with no cage, and with the test's CA trusted.
    pub fn bare(&self, script: &str) -> Outcome {
        let mut command = self.world.command("/bin/sh");
        for name in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"] {
            command.env(name, &self.ca.file);
        }
        command.args(["-ec", script]).run()
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        for file in ["/etc/hosts", "/etc/resolv.conf"] {
            let _ = rustix::mount::unmount(file, rustix::mount::UnmountFlags::DETACH);
        }
    }
}

/// Gives each connection to `talk`, in a thread of its own.
pub fn listen(address: &str, talk: impl Fn(TcpStream) + Clone + Send + 'static) {
    let listener = TcpListener::bind(address).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let talk = talk.clone();
            std::thread::spawn(move || talk(stream));
        }
    });
}

pub fn next_request<S: Read + Write>(stream: S) -> (Request, BufReader<S>) {
    let mut stream = BufReader::new(stream);
    (Request::read(&mut stream).unwrap(), stream)
}

pub fn paths(server: &Server) -> Vec<String> {
    server
        .requests()
        .into_iter()
        .map(|request| request.path)
        .collect()
}

/// Answers as `git http-backend` does, for the repositories in `root`.
pub fn git_backend(root: &std::path::Path, request: &Request) -> Vec<u8> {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let mut backend = Command::new("git");
    backend
        .args(["-c", "safe.directory=*", "http-backend"])
        .env_clear()
        .envs([
            ("PATH", "/usr/bin:/bin"),
            ("GIT_PROJECT_ROOT", root.to_str().unwrap()),
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REQUEST_METHOD", &request.method),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", request.header("content-type").unwrap_or("")),
            ("GIT_PROTOCOL", request.header("git-protocol").unwrap_or("")),
        ]);
    let piped = std::process::Stdio::piped;
    let mut child = backend.stdin(piped()).stdout(piped()).spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(&request.body)
        .unwrap();
    let output = child.wait_with_output().unwrap().stdout;
    let split = memchr::memmem::find(&output, b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&output[..split]);
    match head
        .lines()
        .find_map(|line| line.strip_prefix("Content-Type: "))
    {
        Some(kind) => respond(200, kind, &output[split + 4..]),
        None => respond(404, "text/plain", ""),
    }
}

/// Makes a repository with one file, which the test's own user can serve. Returns its parent.
pub fn served_repository(net: &Net, name: &str) -> std::path::PathBuf {
    let root = net.world.root.join("served");
    net.world.admin(&format!(
        "mkdir -p {0}/{name}; cd {0}/{name}; git init -q -b main; echo served > file; git add file
         git -c user.name=T -c user.email=t@example.com commit -qm start",
        root.display()
    ));
    root
}
