//! What a pull brings is the owner's own only if the proxy saw it on the branch that they follow.

use crate::forge::Forge;
use crate::support::{Run, World};

/// The forge's `main` has gained instructions, and a stranger's branch has others.
fn forge() -> Forge {
    let forge = Forge::new(World::new(), "sha1");
    let script = "set -e; git remote set-head origin main; git clone -q ../forge/app.git ../other; cd ../other
        echo colleague > AGENTS.md; git add -A; git commit -qm colleague; git push -q origin HEAD:main
        echo stranger > AGENTS.md; git commit -qam stranger; git push -q origin HEAD:stranger HEAD:refs/pull/1/head";
    forge.world.bare(script).ok();
    forge
}

#[test]
fn the_default_branch_lands_with_no_question() {
    for view in ["--live", "--staged"] {
        for protocol in [0, 2] {
            let forge = forge();
            let pull = format!("git -c protocol.version={protocol} pull -q origin main");
            let outcome = forge.cage(&[view, "--negar"], &pull).run().ok();
            assert!(
                !outcome.stderr.contains("held"),
                "{view} {protocol}: {outcome:?}"
            );
            assert_eq!(
                forge.world.read("AGENTS.md") + &forge.world.bare("git status -s").stdout,
                "colleague\n"
            );
        }
    }
}

#[test]
fn a_strangers_branch_or_pull_request_is_held() {
    for view in ["--live", "--staged"] {
        for source in ["stranger", "refs/pull/1/head"] {
            let forge = forge();
            let pull = format!(
                "git fetch -q origin +{source}:refs/remotes/origin/main && git merge -q origin/main"
            );
            forge
                .cage(&[view, "--negar"], &pull)
                .run()
                .ok()
                .says("held");
            assert!(!forge.world.exists("AGENTS.md"));
        }
    }
}
