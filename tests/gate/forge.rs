//! `git http-backend` over TLS, and a project that has it as its remote.

use std::process::Command;

use crate::support::git_server::{AUTHORIZATION, backend};
use crate::support::{Authority, Outcome, Request, Run, Server, World};

pub const URL: &str = "https://git.example.com/app.git";

pub struct Forge {
    pub world: World,
    server: Server,
    pub authority: Authority,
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
