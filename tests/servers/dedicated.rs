//! `--dedicated-user` without root, and the host's ruleset.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use crate::support::{Model, Run, Server, World, bash};
use crate::{source, world_with_account};

const AGENT: u32 = 765_535;
const FLAG: &str = "--dedicated-user";

fn grant_range(world: &World) {
    let helpers = world.tool("servers/usr/bin");
    world.admin(&format!(
        "echo ana:700000:65536 | tee /etc/subuid > /etc/subgid
        mount -t tmpfs -o mode=755 tmpfs /usr/local/sbin
        install -m 4755 {0}/newuidmap {0}/newgidmap /usr/local/sbin",
        helpers.display()
    ));
}

/// A world in which the flag works; none on a kernel that lacks what it needs, and says so.
fn ready() -> Option<World> {
    let world = world_with_account();
    grant_range(&world);
    let probe = world.caged(&[FLAG], "touch probe");
    if probe.status == 0 {
        return Some(world);
    }
    probe
        .exits(125)
        .says("this kernel has no id-mapped overlays");
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let version: Vec<u32> = release.split('.').map_while(|n| n.parse().ok()).collect();
    assert!(version < vec![7, 3] && !world.exists("probe"));
    eprintln!("Linux {release} cannot run {FLAG}: only its refusal was tested");
    None
}

#[test]
fn as_root_what_is_missing_is_named_and_nothing_runs() {
    let world = world_with_account();
    let refused = |flags: &[&str], why: &str| {
        let flags = [&[FLAG], flags].concat();
        world.caged(&flags, "echo ran > ran").exits(125).says(why);
        assert!(!world.exists("ran"));
    };
    refused(&[], "usermod --add-subuids");
    grant_range(&world);
    refused(&["--live"], "leave out --live");
    world.mkdir("../out");
    refused(&["--allow-write", "../out"], "--allow-write");
    world.admin("chmod u-s /usr/local/sbin/newuidmap");
    refused(&[], "must be setuid");
}

#[test]
fn as_root_a_launcher_that_is_killed_while_it_maps_the_ids_leaves_no_process() {
    let world = world_with_account();
    grant_range(&world);
    world.admin(
        "cd /usr/local/sbin; rm newuidmap
        printf '#!/bin/sh\nkill -0 $1 && echo $1 > holder; kill -9 $PPID\n' > newuidmap
        chmod 755 newuidmap",
    );
    // The holder of the namespace has the launcher's output too, so this waits for its end.
    world.caged(&[FLAG], "touch ran").fails();
    let state = format!("ps -o stat= -p {} | grep -v Z", world.read("holder").trim());
    assert!(world.bare(&state).stdout.is_empty() && !world.exists("ran"));
}

#[test]
fn as_root_a_launch_that_fails_late_leaves_no_folder_that_its_owner_cannot_remove() {
    let Some(world) = ready() else { return };
    world.configure("[approvals]\nwebhook = 'http://127.0.0.1:8080/'\n");
    for _ in 0..10 {
        let launch = world.caged(&[FLAG, "--agent=claude"], "true");
        launch.exits(125).says("webhook_secret_file");
    }
    world.bare("rm -r ~/.local/state").ok();
}

#[test]
fn as_root_the_agent_is_another_user_and_the_owner_gets_its_work() {
    let Some(world) = ready() else { return };
    world.write("src/private", "moved\n");
    world.write("draft", "old\n");
    world.write(".env", "KEY=fake-value-1234\n");
    world.write(".gitignore", ".env\n");
    world.write("../notes/own", "for my eyes\n");
    world.write("../single", "one file\n");
    world.commit();
    let private = "chmod -R go= ~/notes ~/single .; chmod 700 ~";
    world.bare(private).ok();
    let script = "set -e; ! grep fake .env; cat ~/notes/own ~/single; echo new >> draft
        git mv src lib; git commit -qam Move; cp /bin/true tool; chmod 4755 tool || true";
    let flags = [FLAG, "--allow-read=../notes", "--allow-read=../single"];
    let run = world.caged(&flags, script).ok();
    assert_eq!(run.stdout, "for my eyes\none file\n");
    assert_eq!(world.read("draft"), "old\nnew\n");
    assert!(world.read("lib/private") == "moved\n" && !world.exists("src"));
    assert_eq!(world.path("tool").metadata().unwrap().mode() & 0o6000, 0);
    world.bare("git fsck && git log -1").ok().prints("Move");
    let foreign = format!(
        "find {} ! -uid {1} -o ! -gid {1}",
        world.home.display(),
        world.uid
    );
    assert_eq!(world.admin(&foreign).stdout, "");
    let read = world.caged(
        &[FLAG, "-p", "lector"],
        "cat draft; grep fake .env; touch x",
    );
    assert_eq!(read.fails().stdout, "old\nnew\n");

    let ids_on_host = |flags: &[&str]| {
        let mut run = world.cage(flags, "echo; exec sleep 600").start();
        std::io::Read::read_exact(run.child().stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let listing = format!(
            "ps -o uid=,gid= --ppid $(pgrep -P {} | head -1)",
            run.child().id()
        );
        let ids = world.admin(&listing).stdout;
        Vec::from_iter(ids.split_whitespace().map(|id| id.parse::<u32>().unwrap()))
    };
    assert_eq!(ids_on_host(&[]), [world.uid; 2]);
    assert_eq!(ids_on_host(&[FLAG]), [AGENT; 2]);
}

#[test]
fn as_root_claude_code_works_as_the_dedicated_user_and_keeps_its_state() {
    let Some(world) = ready() else { return };
    world.write("../.claude/CLAUDE.md", "The owner's own rule");
    world.bare("chmod -R go= ~/.claude").ok();
    world.commit();
    let model = Model::start(vec![bash(
        "echo work > made; git add made; git commit -qm Work",
    )]);
    let run = model.claude(&world, Some(&[FLAG])).run();
    run.ok().prints("done");
    assert!(model.heard().contains("The owner's own rule"));
    world.bare("git log -1").prints("Work");
    let sessions = "cat ~/.claude/projects/*/*.jsonl";
    for flags in [&["--agent=claude", FLAG][..], &["--agent=claude"]] {
        world.caged(flags, sessions).ok().prints("git add made");
    }
}

#[test]
fn as_root_the_hosts_ruleset_drops_an_agents_packets_but_not_its_cages() {
    let world = world_with_account();
    let sysusers = source("packaging/sysusers.conf");
    let account = world.admin(&format!("systemd-sysusers {sysusers}; id -u blindado"));
    let uids = [account.stdout.trim().parse().unwrap(), AGENT];
    let server = Server::hello("127.0.0.1:8099");
    let fetch = |uid: u32| {
        let mut curl = world.command("curl");
        let curl = curl.args(["-s", "--connect-timeout", "1", "http://127.0.0.1:8099"]);
        curl.uid(uid).current_dir("/").run().stdout
    };
    assert_eq!(uids.map(fetch), ["hello"; 2]);
    world.admin(&format!(
        "nft -f {0}; nft add element inet blindado_host agents '{{ {AGENT} }}'; nft -f {0}",
        source("nft/host.nft")
    ));
    assert_eq!(uids.map(fetch), [""; 2]);
    assert_eq!(server.connections(), 2);
    let rules = world.admin("nft list table inet blindado_host").stdout;
    assert!(rules.matches("skuid").count() == 1 && !rules.contains("packets 0 "));
    assert_eq!(fetch(world.uid), "hello");

    let flags = [
        "--allow-host=site.test:8099",
        "--resolve=site.test=127.0.0.1",
    ];
    let mut as_root = world.cage(&flags, "curl -s http://site.test:8099");
    as_root.uid(0).gid(0).run().ok().prints("hello");
}

#[test]
fn as_root_the_owner_can_remove_the_state_afterwards() {
    let Some(world) = ready() else { return };
    world.write("../.npm/_cacache/entry", "cached");
    let script = "cat ~/.npm/_cacache/entry && touch ~/.npm/_cacache/new";
    world.caged(&[FLAG], script).ok().prints("cached");
    world.bare("rm -rf ~/.local/state").ok();
}
