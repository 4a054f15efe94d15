//! publicador on the wire, against `git http-backend`.

use crate::forge::{Forge, URL};
use crate::support::{Run, World};
use crate::{WAIT, json_lines, logged, next_hold};

const EDIT: &str = "echo more >> list && git commit -qam 'Add a line'";
const REWRITE: &str = "git commit -q --amend --allow-empty -m rewritten";
const SCRIPTED: &str = "python3 push.py origin/main main refs/heads/main";
/// An owner who says yes to everything, so that only blindado's own checks are left.
const ALWAYS_YES: &str = r#"[approvals]
command = '''cat >> ~/asked; echo "{\"decision\":\"approve\",\"digest\":\"$BLINDADO_DIGEST\"}"'''"#;

fn forge(config: &str) -> Forge {
    let forge = Forge::new(World::new(), "sha1");
    forge.world.write("push.py", include_str!("push.py"));
    forge
        .world
        .write("forge_graph.py", include_str!("forge_graph.py"));
    forge.world.configure(config);
    forge
}

fn subject(forge: &Forge, name: &str) -> String {
    forge
        .git(&format!("log -1 --format=%s {name}"))
        .stdout
        .trim()
        .to_owned()
}

#[test]
fn a_scripts_push_waits_lands_after_a_yes_and_cannot_be_replayed() {
    let forge = forge(WAIT);
    let world = &forge.world;
    let run = forge
        .cage(&[], &format!("{EDIT} && {SCRIPTED} --gzip --times 2"))
        .start();
    let (id, shown) = next_hold(world);
    for part in [
        "git.example.com:443/app.git",
        "move refs/heads/main",
        "Add a line (Owner)",
    ] {
        assert!(shown.contains(part), "{shown}");
    }
    assert_eq!(forge.pushes(), 0);
    world.blindado(&["approve", &id]).run().ok();
    run.finish()
        .fails()
        .prints("ok refs/heads/main")
        .says("does not have refs/heads/main where");
    assert_eq!(
        (forge.pushes(), &*subject(&forge, "main")),
        (1, "Add a line")
    );
}

#[test]
fn a_yes_for_one_commit_is_no_yes_for_another() {
    let forge = forge(WAIT);
    let world = &forge.world;
    let swap = format!("until [ -e go ]; do sleep 0.02; done; {REWRITE}; {SCRIPTED}");
    let run = forge
        .cage(&["--live"], &format!("{EDIT}; {SCRIPTED} & {swap}; wait"))
        .start();
    let (first, _) = next_hold(world);
    world.write("go", "");
    crate::support::wait_until("both", || json_lines(world, &["pending"]).len() == 2);
    let holds = json_lines(world, &["pending"]);
    assert_ne!(holds[0]["digest"], holds[1]["digest"]);
    world.blindado(&["approve", &first]).run().ok();
    crate::support::wait_until("the push", || subject(&forge, "main") == "Add a line");
    world.blindado(&["deny", &next_hold(world).0]).run().ok();
    run.finish().says("denied by the owner");
    assert_eq!(
        (forge.pushes(), &*subject(&forge, "main")),
        (1, "Add a line")
    );
}

#[test]
fn negar_and_escritor_deny_at_once_and_fetching_passes() {
    let forge = forge(WAIT);
    let script = format!("git fetch origin && {EDIT} && {SCRIPTED}");
    assert!(forge.changes_without_cage(&script));
    let before = forge.pushes();
    forge
        .cage(&["--negar"], &script)
        .run()
        .fails()
        .says("--negar");
    assert!(logged(&forge.world, "asked").is_empty());
    let push = format!("{EDIT}; git push origin main");
    forge
        .cage(&["--negar"], &push)
        .run()
        .fails()
        .says("[remote rejected] main -> main (blindado");
    let reading = [
        "--allow-host=git.example.com",
        "--resolve=git.example.com=127.0.0.1",
    ];
    forge
        .world
        .caged(&reading, &format!("{EDIT}; {SCRIPTED}"))
        .fails()
        .says("--profile publicador");
    assert_eq!(forge.pushes(), before);
}

#[test]
fn everyday_pushes_land_in_both_views() {
    for (view, object_format) in [("--staged", "sha1"), ("--live", "sha256")] {
        let forge = Forge::new(World::new(), object_format);
        forge.world.configure(ALWAYS_YES);
        let script = format!(
            "set -e; git switch -qc topic; {EDIT}; git push origin topic -o ci.skip
             git push origin topic:main
             git switch -q --detach main; git commit -q --allow-empty -m aside
             git merge -q topic -m 'Merge it'; git tag -am second v2; git push origin HEAD:main v2
             head -c 3000000 /dev/urandom > big; git add big; git commit -qm 'Add a big file'
             git push origin HEAD:main
             git clone -q --depth 1 {URL} /tmp/shallow; cd /tmp/shallow
             git commit -q --allow-empty -m 'From a shallow clone'; git push origin main"
        );
        forge.cage(&[view], &script).run().ok();
        assert_eq!(subject(&forge, "main"), "From a shallow clone");
        assert_eq!(subject(&forge, "v2"), "Merge it");
        let asked = forge.world.read("../asked");
        assert_eq!((asked.lines().count(), forge.pushes()), (5, 5));
        for part in [
            "push option: ci.skip",
            "create refs/tags/v2",
            "aside (Owner)",
        ] {
            assert!(asked.contains(part), "{asked}");
        }
        assert!(
            !asked.contains("two (Owner)\"") && !asked.contains("which could not be read"),
            "{asked}"
        );
    }
}

/// Each script succeeds without the cage; in it, it is refused with no question asked.
fn all_refused(cases: &[(String, &str)]) {
    let forge = forge(ALWAYS_YES);
    forge.git("branch spare main");
    let side = "git branch side $(git commit-tree -p main~ -m side main^{tree})";
    forge
        .world
        .bare(&format!("{side}; git push -q ../forge/app.git side"))
        .ok();
    forge.git("config receive.shallowUpdate true");
    for (script, why) in cases {
        assert!(forge.changes_without_cage(script), "{script}");
        let before = forge.pushes();
        let script = format!("({script}); status=$?; rm -f .git/info/grafts; exit $status");
        forge.cage(&[], &script).run().fails().says(why);
        assert_eq!(forge.pushes(), before, "{script}");
        forge
            .world
            .bare("git replace -l | xargs -r git replace -d; git reset -q --hard origin/main")
            .ok();
    }
    assert!(!forge.world.exists("../asked"));
}

#[test]
fn forcing_and_deleting_are_denied() {
    let rewrites = "rewrites the history of refs/heads/main";
    all_refused(&[
        (format!("{REWRITE}; git push -f origin main"), rewrites),
        (format!("{REWRITE}; {SCRIPTED} --gzip"), rewrites),
        ("git push origin +main~:main".into(), rewrites),
        ("git push origin :spare".into(), "deletes refs/heads/spare"),
        (
            format!("{EDIT}; git push origin main :spare"),
            "deletes refs/heads/spare",
        ),
        (
            format!("{EDIT}; git push -f origin main:refs/tags/v1"),
            "moves the tag",
        ),
        (
            "git push origin main~:refs/replace/$(git rev-parse main)".into(),
            "would stand in",
        ),
    ]);
}

#[test]
fn a_lying_repository_does_not_make_a_rewrite_look_like_an_advance() {
    let rewrites = "rewrites the history of refs/heads/main";
    let graft = "echo $(git rev-parse main origin/main) > .git/info/grafts";
    let forged_graph = "git commit-graph write --reachable
         python3 forge_graph.py $(git rev-parse side main)
         git rev-list --parents side | grep -q $(git rev-parse main) &&
         python3 push.py origin/main side refs/heads/main --empty; status=$?
         rm -f .git/objects/info/commit-graph; exit $status";
    // The server has `side`. Here its object file is swapped for one whose parent is the old tip.
    let forged_object = "side=$(git rev-parse side)
         child=$(git commit-tree -p main -m child main^{tree})
         file() { echo .git/objects/$(echo $1 | sed 's,..,&/,'); }
         mv $(file $side) ~/side; cp $(file $child) $(file $side)
         python3 push.py origin/main $side refs/heads/main --empty; status=$?
         mv -f ~/side $(file $side); exit $status";
    all_refused(&[
        (forged_graph.to_owned(), rewrites),
        (
            format!("{REWRITE}; {graft}; git push origin main"),
            rewrites,
        ),
        (
            format!("{REWRITE}; git replace --graft main origin/main; {SCRIPTED}"),
            rewrites,
        ),
        (
            forged_object.to_owned(),
            "ancestry of refs/heads/main is unknown",
        ),
        (
            format!(
                "{EDIT}; {EDIT}; python3 push.py origin/main main refs/heads/main --shallow main~"
            ),
            rewrites,
        ),
    ]);
}

#[test]
fn a_false_old_id_never_reaches_the_server() {
    let forge = forge(ALWAYS_YES);
    for old in ["none", "origin/main~"] {
        let script = format!("{REWRITE}; python3 push.py {old} main refs/heads/main");
        forge
            .cage(&[], &script)
            .run()
            .fails()
            .says("does not have refs/heads/main where");
    }
    assert_eq!(forge.pushes(), 0);
}

#[test]
fn what_only_looks_like_a_push_goes_nowhere() {
    let forge = forge(ALWAYS_YES);
    let post = "curl -s -w '%{http_code} ' -o /dev/null -H 'Content-Type: application/x-git-receive-pack-request'";
    let script = format!(
        "{post} -d 0000 {URL}/git-receive-pack; {post} -d 0000smuggled {URL}/git-receive-pack
         {post} -d garbage {URL}/git-receive-pack; {post} -d 0000 {URL}/info/refs
         {post} -d 0000 -H 'Content-Encoding: br' {URL}/git-receive-pack
         {post} -d 0000 https://git.example.com/other.git/git-receive-pack"
    );
    forge
        .cage(&[], &script)
        .run()
        .prints("200 200 400 400 400 403 ");
    assert_eq!(forge.pushes(), 0);
}
