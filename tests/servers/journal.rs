//! Logging to the real journal daemon.

use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Run, wait_until};
use crate::world_with_account;

const SOCKET: &str = "/run/systemd/journal/socket";

#[test]
fn as_root_the_journal_gets_every_record_and_no_forged_field() {
    let world = world_with_account();
    // The settings keep the daemon away from the kernel's log and its auditing.
    world.admin(
        "mount -t tmpfs tmpfs /run; mkdir -p /etc/blindado /etc/systemd
        echo 0123456789abcdef0123456789abcdef > /etc/machine-id
        rm -rf /etc/systemd/journald.conf.d; mount --bind /dev/null /dev/kmsg
        printf '[Journal]\\nStorage=volatile\\nReadKMsg=no\\nAudit=\\n' > /etc/systemd/journald.conf
        printf '[log]\\njournal = true\\n' > /etc/blindado/config.toml",
    );
    let script = "curl -s http://unlisted.test; exit 3\nBLINDADO_EVENT=forged";
    world.caged(&[], script).exits(125).says(SOCKET);

    let _daemon = Command::new("/lib/systemd/systemd-journald").start();
    wait_until("the journal", || {
        Path::new("/run/systemd/journal/stdout").exists() && world.caged(&[], "true").status != 125
    });
    world.caged(&[], script).exits(3);
    let log = world.blindado(&["log", "--json"]).run().ok().stdout;
    let query = |filter: &str| -> Vec<Value> {
        let found = world.admin(&format!(
            "journalctl -D /run/log/journal --all -o json {filter}"
        ));
        let entries = found.stdout.lines();
        entries
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    wait_until("the last record", || {
        !query("-p warning BLINDADO_EVENT=end").is_empty()
    });
    let denial = &query("-t blindado -p warning BLINDADO_EVENT=deny")[0];
    let text = |entry: &Value, field: &str| entry[field].as_str().unwrap().to_owned();
    assert!(text(denial, "MESSAGE").contains("unlisted.test"));
    assert_eq!(text(denial, "_UID"), world.uid.to_string());
    let entries = query(&format!("BLINDADO_RUN={}", text(denial, "BLINDADO_RUN")));
    let records = entries.iter().map(|entry| text(entry, "BLINDADO_RECORD"));
    assert_eq!(records.collect::<Vec<_>>(), log.lines().collect::<Vec<_>>());
    assert!(query("BLINDADO_EVENT=forged").is_empty());
    let head = text(entries.last().unwrap(), "BLINDADO_HEAD");
    let mut verify = world.blindado(&["log", "verify", "--head", &head]);
    verify.run().ok();
}

#[test]
fn as_root_a_journal_that_reads_nothing_does_not_stop_a_run() {
    let world = world_with_account();
    world.admin("mount -t tmpfs tmpfs /run; mkdir -p /run/systemd/journal");
    world.admin("echo 5 > /proc/sys/net/unix/max_dgram_qlen");
    let _stuck = UnixDatagram::bind(SOCKET).unwrap();
    world.admin(&format!("chmod 666 {SOCKET}"));
    world
        .caged(
            &["--journal"],
            "curl -s 'http://host[1-40].test' >/dev/null",
        )
        .ok()
        .says("the journal is losing records");
    world.blindado(&["log"]).run().ok().prints("host40.test");
}
