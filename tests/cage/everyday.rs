//! Machines and programs that have broken other sandboxes.

use crate::filter_script;
use crate::net::Net;
use crate::support::{Model, Run, Server, World, bash, respond, wait_until};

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
    rustix::mount::unmount("/etc", rustix::mount::UnmountFlags::DETACH).unwrap();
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
#[ignore = "slow: needs PostgreSQL"]
fn psql_reaches_a_database_by_tunnel_host_port_or_socket_and_fails_at_once_without() {
    let net = Net::new();
    let world = &net.world;
    // PostgreSQL wants its user to have a name.
    world.admin(&format!(
        "cd {}; echo 'ana:x:{}:{}::/:/bin/sh' > passwd; mount --bind passwd /etc/passwd",
        world.root.display(),
        world.uid,
        world.gid
    ));
    let bin = "$(ls -d /usr/lib/postgresql/*/bin | tail -1)";
    world
        .bare(&format!("{bin}/initdb -N -U app -A trust ~/data"))
        .ok();
    let serve = format!("exec {bin}/postgres -D ~/data -k ~/data -h 127.0.0.1 -p 5432");
    let mut server = world.command("sh").args(["-c", &serve]).start();
    let ask = |host: &str| format!("psql -h {host} -p 5432 -U app postgres -Atc 'select 6 * 7'");
    wait_until("the database", || {
        world.bare(&ask("a.test")).stdout == "42\n"
    });
    for (host, flags, refusal) in [
        (
            "a.test",
            "--tunnel a.test:5432",
            "could not translate host name",
        ),
        ("localhost", "--host-port 5432", "Connection refused"),
        (
            "~/data",
            "--allow-socket ../data/.s.PGSQL.5432",
            "No such file",
        ),
    ] {
        net.caged("", &ask(host)).fails().says(refusal);
        net.caged(flags, &ask(host)).ok().prints("42");
    }
    server.signal(rustix::process::Signal::INT);
    server.finish().ok();
    world.admin("umount /etc/passwd");
}

/// Stand-ins for both: a filter that refuses new user namespaces as Docker's does, and Ubuntu's
/// setting on a machine where a namespace cannot be made.
#[test]
fn docker_and_ubuntu_each_get_their_own_fix() {
    let world = World::new();
    let (clone, clone3, new_user) = (libc::SYS_clone, libc::SYS_clone3, libc::CLONE_NEWUSER);
    world.write(
        "filtered.py",
        filter_script(&format!(
            "(equal, 0, 1, {clone3}), (give, 0, 0, fail | errno.ENOSYS), (equal, 0, 3, {clone}),
    (load, 0, 0, 16), (has, 0, 1, {new_user}), (give, 0, 0, fail | errno.EPERM)"
        )),
    );
    let ubuntu = "unshare -Ucm --keep-caps sh -ec 'echo 0 > /proc/sys/user/max_net_namespaces
        mount -t tmpfs tmpfs /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
        exec setpriv --ambient-caps=-all \"$@\"' -";
    for (machine, fix) in [
        (
            "python3 filtered.py",
            "seccomp=/usr/share/blindado/seccomp.json",
        ),
        (ubuntu, "AppArmor restricts"),
    ] {
        world.bare(&format!("{machine} true")).ok();
        let run = world.bare(&format!("{machine} blindado run -- echo started"));
        assert_eq!(run.exits(125).says(fix).stdout, "");
    }
}
