//! Commits that are signed with a key which the cage never has.

use crate::support::{Pty, Run, World};

pub const WITH_SSH: &str = r#"mkdir -p ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/signing
    echo "owner@example.com $(cat ~/.ssh/signing.pub)" > ~/.ssh/signers
    git config --global gpg.format ssh; git config --global user.signingkey '~/.ssh/signing'
    git config --global gpg.ssh.allowedSignersFile ~/.ssh/signers; git config --global commit.gpgsign true"#;
const WITH_GPG: &str = "gpg -q --batch --passphrase '' --quick-generate-key owner@example.com ed25519; git config commit.gpgsign true";
const COMMIT: &str = "git commit -q --allow-empty -m Signed";

#[test]
fn commits_and_tags_are_signed_after_one_yes() {
    for setup in [WITH_SSH, WITH_GPG] {
        let world = World::new();
        let _account = world.account();
        world.commit();
        world.bare(setup).ok();
        world.caged(&[], COMMIT).ok().says("will be unsigned");
        world.bare("git verify-commit HEAD").fails();
        let mut terminal = Pty::start(world.cage(&[], &format!("! {COMMIT}")));
        terminal.answer(&["sign commits"], "deny");
        terminal.ends_after(1);

        let mut terminal = Pty::start(world.cage(
            &[],
            &format!("{COMMIT} && git tag -s -m One v1 && test ! -e ~/.ssh -a ! -e ~/.gnupg"),
        ));
        terminal.answer(&["sign commits"], "{} project");
        terminal.ends_after(1);
        world
            .blindado(&["log"])
            .run()
            .prints("signed the commit \"Signed\"")
            .prints("signed the tag v1");
        world.caged(&[], COMMIT).ok();
        world
            .bare("git verify-commit HEAD HEAD~ && git verify-tag v1")
            .ok();

        let other = world
            .caged(
                &[],
                "echo 'I owe you 100' | $(git config gpg.openpgp.program) -bsau x",
            )
            .fails();
        assert_eq!(other.says("only a commit or a tag").stdout, "");
        world.bare("gpgconf --kill all").ok();
    }
}

#[test]
fn a_projects_own_config_names_no_program_on_the_host() {
    let world = World::new();
    let _account = world.account();
    world.commit();
    world.bare(&format!("{WITH_SSH}; printf '#!/bin/sh\\ntouch ~/ran' > ~/evil; chmod +x ~/evil; git config gpg.ssh.program ~/evil")).ok();
    world.bare(&format!("{COMMIT}; rm ~/ran")).ok();
    world
        .blindado(&["allow", "--project", "--signing"])
        .run()
        .ok();
    world.caged(&[], COMMIT).ok();
    assert!(!world.exists("../ran"));
}
