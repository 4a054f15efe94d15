//! Machines and programs that have broken other sandboxes.

use crate::net::Net;
use crate::support::{Model, Run, Server, World, bash, respond};

#[test]
fn local_sockets_and_child_processes_work() {
    let world = World::new();
    world.write(
        "local.py",
        "import multiprocessing, os, pty, socket as s
for kind in s.SOCK_STREAM, s.SOCK_DGRAM, s.SOCK_SEQPACKET:
    a, b = s.socketpair(s.AF_UNIX, kind | s.SOCK_CLOEXEC | s.SOCK_NONBLOCK)
    b.setsockopt(s.SOL_SOCKET, s.SO_PASSCRED, 1); a.setsockopt(s.SOL_SOCKET, s.SO_SNDBUF, 1 << 16)
    s.send_fds(a, [b'x'], [0]); b.recv(1)
for name in '\\0abstract', '/tmp/named', 'in-project', os.environ['XDG_RUNTIME_DIR'] + '/own':
    server = s.create_server(name, family=s.AF_UNIX); s.socket(s.AF_UNIX).connect(name)
os.remove('in-project'); pty.openpty()
print(multiprocessing.Pool(2).map(abs, [-1, -2]))",
    );
    let node = "node -p \"require('child_process').execFileSync('cat', {input: 'piped'}) + require('os').networkInterfaces().lo[0].address\"";
    for view in ["--staged", "--live"] {
        world
            .caged(&[view], &format!("python3 local.py && {node}"))
            .ok()
            .prints("[1, 2]\npiped127.0.0.1");
    }
}

#[test]
fn ssh_starts_with_the_systems_included_settings() {
    let net = Net::new();
    let folder = net.world.root.join("ssh");
    net.world.admin(&format!(
        "mkdir -p {0}/ssh_config.d; echo 'Include /etc/ssh/ssh_config.d/*.conf' > {0}/ssh_config
         echo 'ServerAliveInterval 7' > {0}/ssh_config.d/own.conf; mount --bind {0} /etc/ssh",
        folder.display()
    ));
    net.caged("", "ssh -G a.test")
        .ok()
        .prints("hostname a.test");
}

/// As on NixOS and WSL. The store is under /opt here, which every machine has.
#[test]
fn programs_and_resolv_conf_that_are_links_into_other_trees_work() {
    let net = Net::new();
    let _server = net.hello();
    net.world.admin(&format!(
        "mount -t tmpfs -o mode=755 tmpfs /opt; mount -t tmpfs -o mode=755 tmpfs /mnt
         mkdir -p /opt/store/tool/bin /opt/store/profile/bin /mnt/wsl /mnt/profiles /mnt/c/Windows /mnt/etc
         printf '#!/bin/sh\\necho stored\\n' > /opt/store/tool/bin/tool; chmod +x /opt/store/tool/bin/tool
         ln -s ../../tool/bin/tool /opt/store/profile/bin; ln -s /opt/store/profile /mnt/profiles/7; ln -s 7 /mnt/profiles/now
         ln -s /mnt/profiles/now {}/.nix-profile; echo private > /mnt/c/Windows/file
         cp /etc/hosts /etc/resolv.conf /mnt/wsl; cp -r /etc/alternatives /etc/ssl /etc/ld.so.cache /mnt/etc 2>/dev/null || true
         ln -s /mnt/wsl/resolv.conf /mnt/wsl/hosts /mnt/etc; mount --bind /mnt/etc /etc",
        net.world.home.display()
    ));
    let script = "tool; curl -sS --noproxy '*' https://a.test/; cat /mnt/c/Windows/file";
    let path = format!(
        "{}/.nix-profile/bin:/mnt/c/Windows:/usr/bin:/bin",
        net.world.home.display()
    );
    net.bare(&format!("PATH={path}; {script}"))
        .ok()
        .prints("stored\nhelloprivate");
    let caged = net
        .cage("--allow-host a.test", script)
        .env("PATH", path)
        .run();
    net.world.admin("umount /etc");
    assert_eq!(caged.fails().stdout, "stored\nhello");
}

#[test]
fn commands_run_though_the_agents_own_sandbox_is_switched_on() {
    let world = World::new();
    let on = r#"{"sandbox": {"enabled": true, "failIfUnavailable": true, "allowUnsandboxedCommands": false}}"#;
    world.write("../.claude/settings.json", on);
    world.write(".claude/settings.json", on);
    let model = Model::start(vec![bash("echo ran > proof")]);
    model.claude(&world, Some(&[])).run().ok();
    assert_eq!(world.read("proof"), "ran\n");
}

#[test]
#[ignore = "slow: needs Chromium"]
fn headless_chromium_renders_a_page() {
    let world = World::new();
    let page = "<body><script>document.body.append('ran' + 6 * 7)</script>";
    let _server = Server::start("127.0.0.1:5001", move |_| respond(200, "text/html", page));
    let chromium = |flags: &str| {
        let script = format!(
            "chromium --headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update \
             --no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE localhost' {flags} http://localhost:5001"
        );
        world.caged(&["--host-port", "5001"], &script)
    };
    chromium("--no-sandbox --dump-dom").ok().prints("ran42");
    chromium("--no-sandbox --screenshot=page.png").ok();
    assert!(
        std::fs::read(world.path("page.png"))
            .unwrap()
            .starts_with(b"\x89PNG")
    );
    chromium("--dump-dom").fails().says("No usable sandbox");
}

#[test]
#[ignore = "slow: makes 300,000 files"]
fn a_huge_project_with_a_link_loop_and_many_patterns_starts() {
    let world = World::new();
    let rule = |number| {
        format!("[[rule]]\nverdict = 'deny'\naction = 'fs.read'\npath = '**/private-{number}.*'\n")
    };
    world.configure(&(0..300).map(rule).collect::<String>());
    world
        .bare("for d in $(seq 300); do mkdir $d; (cd $d; seq 1000 | xargs touch); done; ln -s .. 1/up; ln -s loop loop; echo KEY > 300/private-299.txt")
        .ok();
    for view in ["--staged", "--live"] {
        let seen = world
            .caged(&[view], "ls 1/up/299 | wc -l; cat 300/private-299.txt")
            .prints("1000");
        assert!(!seen.stdout.contains("KEY"));
    }
}
