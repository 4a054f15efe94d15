//! An ordinary user's machine: toolchains in the home, tokens beside them, and a registry.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mount::{UnmountFlags, unmount};

use crate::net::Net;
use crate::support::{Outcome, Request, Run, Server, respond};

/// In each of the owner's settings.
pub const TOKEN: &str = "owners-token-5c1e";
pub const REGISTRY: [&str; 2] = ["--allow-host", "a.test"];
const NODE: &str = ".nvm/versions/node/v20";

pub struct Desk {
    pub net: Net,
    pub registry: Server,
    /// The folders of the home that come first on PATH.
    pub path: Vec<PathBuf>,
    lent: Vec<PathBuf>,
}

impl Desk {
    pub fn new() -> Self {
        Self::admitting(|_| true)
    }

    /// With a registry that answers 401 unless it admits the request.
    pub fn admitting(admits: fn(&Request) -> bool) -> Self {
        let net = Net::new();
        let served = net.world.root.join("registry");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cage/registry.py");
        net.world.admin(&format!(
            "mkdir {0}; cd {0}; python3 '{script}'",
            served.display()
        ));
        let registry = net.https(move |request| {
            let (file, kind) = match &request.path[1..] {
                page if page.ends_with('/') => (format!("{page}index.html"), "text/html"),
                file => (file.to_owned(), "application/json"),
            };
            let answer = match std::fs::read(served.join(file)) {
                _ if request.method == "HEAD" => respond(405, kind, ""),
                _ if !admits(request) => return respond(401, kind, ""),
                Ok(body) => respond(200, kind, body),
                Err(_) => respond(404, kind, ""),
            };
            // pip keeps only what is dated and said to last.
            let lasting =
                b"Cache-Control: max-age=86400\r\nDate: Thu, 01 Jan 2099 00:00:00 GMT\r\n";
            let (status, rest) = answer.split_at("HTTP/1.1 200 X\r\n".len());
            [status, lasting, rest].concat()
        });
        let mut desk = Self {
            path: Vec::new(),
            lent: Vec::new(),
            registry,
            net,
        };
        desk.install();
        desk.configure();
        desk
    }

    /// The real programs, where rustup, nvm and uv's installer put them.
    fn install(&mut self) {
        let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
        self.lend(toolchain, ".rustup/toolchains/own");
        self.lend(&installed("rustup"), ".cargo/bin/rustup");
        self.lend(&installed("node"), &format!("{NODE}/bin/node"));
        let npm = installed("npm");
        self.lend(
            npm.ancestors().nth(2).unwrap(),
            &format!("{NODE}/lib/node_modules/npm"),
        );
        self.lend(&self.net.world.tool("egress/bin/uv"), ".local/bin/uv");
        let links = format!(
            "for name in cargo rustc rustdoc; do ln -s rustup ~/.cargo/bin/$name; done
             ln -s ../lib/node_modules/npm/bin/npm-cli.js ~/{NODE}/bin/npm"
        );
        self.net.world.bare(&links).ok();
        self.path = vec![
            ".cargo/bin".into(),
            format!("{NODE}/bin").into(),
            ".local/bin".into(),
        ];
    }

    fn configure(&self) {
        let mirror =
            "<mirror><id>own</id><mirrorOf>*</mirrorOf><url>https://a.test/maven</url></mirror>";
        let server = format!(
            "<server><id>own</id><username>ana</username><password>{TOKEN}</password></server>"
        );
        for (file, text) in [
            (".rustup/settings.toml", "version = '12'\ndefault_toolchain = 'own'\n".into()),
            (".cargo/config.toml", "[source.crates-io]\nreplace-with = 'own'\n[registries.own]\nindex = 'sparse+https://a.test/cargo/'\n".into()),
            (".cargo/credentials.toml", format!("[registries.own]\ntoken = '{TOKEN}'\n")),
            (".npmrc", format!("registry=https://a.test/npm/\n//a.test/npm/:_authToken={TOKEN}\n")),
            (&format!("{NODE}/etc/npmrc"), format!("//b.test/:_authToken={TOKEN}\n")),
            (".config/pip/pip.conf", format!("[global]\nindex-url = https://ana:{TOKEN}@a.test/pypi\n")),
            (".config/uv/uv.toml", format!("[[index]]\nurl = 'https://ana:{TOKEN}@a.test/pypi'\ndefault = true\n")),
            (".config/go/env", format!("GOPROXY=https://ana:{TOKEN}@a.test/go\nGOSUMDB=off\n")),
            (".m2/settings.xml", format!("<settings><servers>{server}</servers><mirrors>{mirror}</mirrors></settings>")),
        ] {
            self.net.world.write(format!("../{file}"), text);
        }
        // The registry is on loopback, which only a pin allows.
        self.net.world.configure("resolve = ['a.test=127.0.0.1']\n");
    }

    /// Puts a file or folder of this machine into the home, read-only.
    pub fn lend(&mut self, source: &Path, name: &str) {
        let (world, target) = (&self.net.world, self.net.world.home.join(name));
        match source.is_dir() {
            true => world.mkdir(&target),
            false => world.write(&target, ""),
        }
        world.admin(&format!(
            "mount --bind -o ro '{}' '{}'",
            source.display(),
            target.display()
        ));
        self.lent.push(target);
    }

    /// Gives a command the owner's PATH, and trust in the registry's certificate.
    pub fn sit<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let world = &self.net.world;
        let own = self.path.iter().map(|folder| world.home.join(folder));
        let system = [world.root.join("bin"), "/usr/bin".into(), "/bin".into()];
        for name in [
            "SSL_CERT_FILE",
            "CARGO_HTTP_CAINFO",
            "NODE_EXTRA_CA_CERTS",
            "PIP_CERT",
        ] {
            command.env(name, &self.net.ca.file);
        }
        command.env("PATH", std::env::join_paths(own.chain(system)).unwrap())
    }

    pub fn bare(&self, script: &str) -> Outcome {
        self.sit(self.net.world.command("/bin/sh").args(["-ec", script]))
            .run()
    }

    pub fn caged(&self, flags: &[&str], script: &str) -> Outcome {
        self.sit(&mut self.net.world.cage(flags, &format!("set -e; {script}")))
            .run()
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        for target in &self.lent {
            let _ = unmount(target, UnmountFlags::DETACH);
        }
    }
}

/// The real file of a program on the PATH of whoever runs the tests.
fn installed(name: &str) -> PathBuf {
    std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .find_map(|folder| folder.join(name).canonicalize().ok())
        .unwrap_or_else(|| panic!("these tests need {name} on PATH"))
}
