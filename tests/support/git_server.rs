//! `git http-backend`, as a test server's answer.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{Request, respond};

/// `owner:real-token`, which only the owner's credential helper knows.
pub const AUTHORIZATION: &str = "Basic b3duZXI6cmVhbC10b2tlbg==";

/// Serves the repositories below `root`. A push needs [`AUTHORIZATION`].
pub fn backend(root: &Path, (uid, gid): (u32, u32), request: &Request) -> Vec<u8> {
    use std::os::unix::process::CommandExt;
    if request.path.contains("receive-pack")
        && request.header("authorization") != Some(AUTHORIZATION)
    {
        return b"HTTP/1.1 401 X\r\nWWW-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n".into();
    }
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let header = |name| request.header(name).unwrap_or("");
    let mut git = Command::new("git");
    git.arg("http-backend")
        .uid(uid)
        .gid(gid)
        .current_dir(root)
        .env_clear()
        .envs([
            ("PATH", "/usr/local/bin:/usr/bin:/bin"),
            ("GIT_PROJECT_ROOT", root.to_str().unwrap()),
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "owner"),
            ("REQUEST_METHOD", &request.method),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", header("content-type")),
            ("HTTP_CONTENT_ENCODING", header("content-encoding")),
            ("GIT_PROTOCOL", header("git-protocol")),
        ]);
    let mut child = git
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let _ = child.stdin.take().unwrap().write_all(&request.body);
    let output = child.wait_with_output().unwrap().stdout;
    let end = memchr::memmem::find(&output, b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&output[..end]);
    let field = |name| head.lines().find_map(|line| line.strip_prefix(name));
    let status = field("Status: ").map_or(200, |status| status[..3].parse().unwrap());
    respond(
        status,
        field("Content-Type: ").unwrap_or("text/plain"),
        &output[end + 4..],
    )
}
