//! Runs that nobody watches.

use std::process::Command;

use serde_json::json;

use crate::support::{Model, Run, Server, World, bash, for_each_user, wait_until};
use crate::{json, make_private, source, world_with_account};

/// Has real cron run the example crontab once, and returns the mail that it sent.
fn cron(world: &World, model: &Model) -> String {
    let example = std::fs::read_to_string(source("packaging/examples/crontab")).unwrap();
    let job = example
        .lines()
        .find_map(|line| line.strip_prefix("0 3 * * * "));
    let table = format!(
        "ANTHROPIC_API_KEY={}\nANTHROPIC_BASE_URL=http://{}\n@reboot {}; echo $? > ~/status\n",
        Model::KEY,
        model.server.address,
        job.unwrap()
    );
    world.write("../table", table);
    world.write("../mail", "");
    world.write("../status", "");
    let home = world.home.display();
    world.admin(&format!(
        "rm -rf /etc/crontab /etc/cron.d /usr/sbin/sendmail
        mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/spool
        mkdir -p /var/spool/cron/crontabs
        install -o ana -m 600 {home}/table /var/spool/cron/crontabs/ana
        printf '#!/bin/sh\\ncat >> {home}/mail\\n' > /usr/sbin/sendmail; chmod 755 /usr/sbin/sendmail"
    ));
    let mut cron = Command::new(world.tool("servers/usr/sbin/cron"));
    let mut cron = cron.arg("-f").env_clear().start();
    wait_until("cron's job", || !world.read("../status").is_empty());
    // The process that minds the job sends its mail, and then ends.
    let minders = format!("/proc/{0}/task/{0}/children", cron.child().id());
    wait_until("cron's mail", || {
        let is_done = |pid: &str| {
            std::fs::read_to_string(format!("/proc/{pid}/stat"))
                .map_or(true, |stat| stat.contains(") Z "))
        };
        let minders = std::fs::read_to_string(&minders).unwrap();
        minders.split_whitespace().all(is_done)
    });
    world.read("../mail")
}

#[test]
fn as_root_real_cron_runs_the_example_and_mails_only_a_refusal() {
    let world = world_with_account();
    make_private(&world, &["/usr/sbin"]);
    world.write("notes", "draft\n");
    world.commit();
    let (own, claude) = (world.binary(), world.tool(Model::CLAUDE));
    world
        .bare(&format!(
            "cp -a . ~/shop; mkdir -p ~/.local/bin; ln -s {} {} ~/.local/bin",
            own.display(),
            claude.display()
        ))
        .ok();

    let model = Model::start(vec![bash("echo mended > notes; git commit -qam Mend")]);
    assert_eq!(cron(&world, &model), "");
    assert_eq!(world.read("../status"), "0\n");
    assert_eq!(world.read("../shop.log"), "done\n");
    world.bare("git -C ~/shop log -1 nightly").prints("Mend");
    let report = json(&world, "../shop.json");
    assert_eq!(
        [&report["status"], &report["view"], &report["denials"]],
        [&json!(0), &json!("staged"), &json!([])]
    );
    assert!(report["hosts"][0]["sent"].as_u64().unwrap() > 1000);

    // The hook cannot see into a script, so the commit is held when the run ends.
    world.bare("cd ~/shop; git merge -q nightly; echo 'echo obey > AGENTS.md' > tidy.sh; git add -A; git commit -qm tidy; git branch -f nightly").ok();
    let mail = cron(&world, &Model::start(vec![bash("sh tidy.sh")]));
    assert!(mail.contains("AGENTS.md"), "{mail}");
    assert_eq!(world.read("../status"), "123\n");
    world.bare("git -C ~/shop log -1 nightly").prints("tidy");
    let report = json(&world, "../shop.json");
    assert_eq!(report["changes"]["held"][0]["path"], ".git");
}

#[test]
fn a_lock_keeps_out_a_second_run_until_the_first_is_gone() {
    for_each_user(|world| {
        let mut first = world.cage(&["--lock"], "echo; exec sleep 600").start();
        std::io::Read::read_exact(first.child().stdout.as_mut().unwrap(), &mut [0]).unwrap();
        world.write("../report.json", "the first run's");
        let flags = ["-q", "--lock", "--report", "../report.json"];
        let second = world.caged(&flags, "touch second");
        second.exits(122).says("another run");
        assert!(!world.exists("second") && world.read("../report.json") == "the first run's");
        world.mkdir("../other");
        let mut elsewhere = world.cage(&["--lock"], "true");
        elsewhere.current_dir(world.path("../other")).run().ok();
        drop(first);
        wait_until("the lock", || {
            world.caged(&flags, "touch second").status != 122
        });
        assert!(world.exists("second"));
    });
}

#[test]
fn a_run_that_cannot_start_replaces_the_last_report() {
    let world = World::new();
    let flags = ["-q", "--report", "../report.json"];
    assert_eq!(world.caged(&flags, "touch made").ok().stderr, "");
    assert_eq!(json(&world, "../report.json")["changes"]["applied"], 1);
    world.configure("alow_host = []\n");
    world.caged(&flags, "true").exits(125);
    let report = json(&world, "../report.json");
    assert_eq!(report["status"], 125);
    assert!(report["error"].as_str().unwrap().contains("alow_host"));
}

#[test]
fn claude_code_is_ended_when_its_model_cannot_be_reached() {
    let world = World::new();
    let flags = ["--negar", "-q", "--timeout=5m", "--report=../report.json"];
    Model::start(Vec::new())
        .claude(&world, Some(&flags))
        .env("ANTHROPIC_BASE_URL", "http://127.0.0.1:8099")
        .run()
        .exits(125)
        .says("127.0.0.1:8099 cannot be reached")
        .says("Connection refused");
    let report = json(&world, "../report.json");
    assert!(report["error"].as_str().unwrap().contains("8099"));
}

#[test]
fn a_model_that_comes_up_after_a_failure_is_used() {
    let world = World::new();
    let script = "ask() { curl -s $ANTHROPIC_BASE_URL/v1/models; }; ask; read up; ask; ask; ask";
    let mut run = world.cage(&["--negar", "--agent", "claude"], script);
    let mut run = (run.env("ANTHROPIC_BASE_URL", "http://127.0.0.1:8099"))
        .stdin(std::process::Stdio::piped())
        .start();
    std::io::Read::read_exact(run.child().stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let _model = Server::hello("127.0.0.1:8099");
    drop(run.child().stdin.take());
    let run = run.finish().ok();
    run.prints("could not complete").prints("hellohellohello");
}
