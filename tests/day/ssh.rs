//! A remote that has only ssh, with a real sshd.

use crate::office::Office;
use crate::support::{Run, wait_until};

const SETUP: &str = r#"mkdir -p ~/.ssh; cd ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f key; ssh-keygen -q -t ed25519 -N '' -f host
    printf '%s\n' 'ListenAddress 127.0.0.1:2222' "HostKey $PWD/host" "AuthorizedKeysFile $PWD/key.pub" 'StrictModes no' 'PidFile none' \
        'AcceptEnv GIT_PROTOCOL' > sshd_config
    printf '%s\n' 'Host work' 'HostName unpinned.example.com' 'Port 2222' "IdentityFile $PWD/key" "UserKnownHostsFile $PWD/known" > config
    echo "[unpinned.example.com]:2222 $(cat host.pub)" > known
    git config --global core.sshCommand "ssh -F $PWD/config"; git config --global --unset credential.helper
    git -C ~/project remote set-url origin owner@work:forge/team/app.git"#;

#[test]
fn it_is_fetched_and_pushed_with_the_same_review_and_no_key_inside() {
    let office = Office::new();
    let world = &office.world;
    let _account = world.account();
    office.bare(SETUP).ok();
    let config = world.path("../.ssh/sshd_config");
    let _sshd = world
        .command("/usr/sbin/sshd")
        .args(["-De", "-f"])
        .arg(config)
        .start();
    wait_until("sshd", || {
        std::net::TcpStream::connect("127.0.0.1:2222").is_ok()
    });
    office.bare("git clone -q owner@work:forge/team/app.git ../theirs; cd ../theirs; seq 9 > new; git add .; git commit -qm Theirs; git push -q").ok();
    // Enough commits of its own that a fetch takes several rounds.
    office.bare("git switch -qc many; for n in $(seq 60); do git commit -q --allow-empty -m $n; done; git switch -q main").ok();

    let script = "git -c protocol.version=0 fetch; git pull -q; git clone -q --depth 1 owner@work:forge/team/app.git /tmp/a; test ! -e ~/.ssh
        echo a > a.txt; git add .; git commit -qm Ours; git push; fails git push -f origin HEAD~:main";
    let mut terminal = office.attended("", script);
    terminal.answer(&["unpinned.example.com/forge/team/app"], "{}");
    terminal.answer(&["publicador"], "{}");
    terminal.answer(&["move refs/heads/main", "a.txt"], "{}");
    terminal.expect("rewrites the history");
    terminal.ends_after(3);
    assert_eq!(office.on_forge("log -2 --format=%s"), "Ours\nTheirs\n");
    assert!(office.server.requests().is_empty());
}
