//! `git http-backend` over TLS, and a project that has it as its remote.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{Authority, Outcome, Request, Run, Server, World, respond};

pub const URL: &str = "https://git.example.com/app.git";
/// `owner:real-token`, which only the owner's credential helper knows.
const AUTHORIZATION: &str = "Basic b3duZXI6cmVhbC10b2tlbg==";

pub struct Forge {
    pub world: World,
    server: Server,
    authority: Authority,
}

impl Forge {
    /// Both sides have `main`, with two commits.
    pub fn new(world: World, object_format: &str) -> Self {
        let setup = format!(
            "git init -q --object-format={object_format} && seq 2000 > list && git add list && git commit -qm one
             git commit -q --allow-empty -m two && git tag v1
             git clone -q --bare --no-local . ../forge/app.git
             git -C ../forge/app.git config receive.advertisePushOptions true
             git remote add origin {URL} && git update-ref refs/remotes/origin/main main
             git config --global credential.helper '!f() {{ echo username=owner; cat ~/token; }}; f'
             echo password=real-token > ~/token"
        );
        world.bare(&format!("set -e; {setup}")).ok();
        let (root, user) = (world.path("../forge"), (world.uid, world.gid));
        let authority = Authority::new(&world);
        let answer = move |request: &Request| backend(&root, user, request);
        let server = authority.server("127.0.0.1:443", &["git.example.com"], answer);
        Self {
            world,
            server,
            authority,
        }
    }

    pub fn cage(&self, flags: &[&str], script: &str) -> Command {
        let base = [
            "--profile=publicador",
            "--resolve=git.example.com=127.0.0.1",
        ];
        let mut command = self.world.cage(&[&base, flags].concat(), script);
        command.env("SSL_CERT_FILE", &self.authority.file);
        command
    }

    /// The script with no cage, on a copy of the project. The forge is then put back as it was.
    /// Returns whether it changed the forge's refs.
    pub fn changes_without_cage(&self, script: &str) -> bool {
        let (before, hosts) = (self.refs(), self.world.root.join("hosts"));
        std::fs::write(&hosts, "127.0.0.1 git.example.com\n").unwrap();
        self.world
            .admin(&format!("mount --bind {} /etc/hosts", hosts.display()));
        let mut bare = self.world.command("sh");
        bare.args([
            "-c",
            &format!("cp -a ~/forge ~/kept; cp -a . ~/copy; cd ~/copy; {script}"),
        ]);
        bare.env("SSL_CERT_FILE", &self.authority.file)
            .env("GIT_SSL_CAINFO", &self.authority.file);
        let outcome = bare.env("AUTHORIZATION", AUTHORIZATION).run();
        eprintln!("without the cage: {outcome:?}");
        let changed = self.refs() != before;
        self.world.admin("umount /etc/hosts");
        self.world.bare("cd; rm -rf forge copy; mv kept forge").ok();
        changed
    }

    pub fn git(&self, arguments: &str) -> Outcome {
        self.world
            .bare(&format!("git -C ../forge/app.git {arguments}"))
            .ok()
    }

    pub fn refs(&self) -> String {
        self.git("for-each-ref").stdout
    }

    /// How many pushes reached the server.
    pub fn pushes(&self) -> usize {
        let requests = self.server.requests();
        requests
            .iter()
            .filter(|r| r.path.ends_with("/git-receive-pack"))
            .count()
    }
}

fn backend(root: &Path, (uid, gid): (u32, u32), request: &Request) -> Vec<u8> {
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
