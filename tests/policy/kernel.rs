use crate::blindado;
use crate::support::World;

const FILES: &[&str] = &[
    "src/a",
    "hr/a",
    "src/b.db",
    "docs/a",
    "docs/drafts/a",
    ".env",
    ".env.example",
    "../notes",
    "../.ssh/id_rsa",
    "../data/a",
    "../data/.env",
    "../data/private/a",
    "../data/private/open/a",
    "../data/out/a",
    "../data/out/fixed/a",
];

/// What each file gives in the cage is what `check` says of it. Returns w, r or - for each.
fn agrees(world: &World, flags: &str, view: &str) -> String {
    FILES.iter().for_each(|file| world.write(file, "content\n"));
    let script = format!(
        "for f in {}; do grep -qs content $f && printf r || printf -; \
         (echo more >> $f) 2>/dev/null; done",
        FILES.join(" ")
    );
    assert_eq!(world.bare(&script).ok().stdout, "r".repeat(FILES.len()));
    assert!(FILES.iter().all(|file| world.read(file).contains("more")));
    FILES.iter().for_each(|file| world.write(file, "content\n"));

    let reads = world
        .caged(
            &flags.split_whitespace().chain([view]).collect::<Vec<_>>(),
            &format!("{script}; true"),
        )
        .ok()
        .stdout;
    let permits = |action: &str, file: &str| {
        blindado(
            world,
            &format!("check {flags} --action {action} --resource {file}"),
        )
        .status
            == 0
    };
    let mut access = String::new();
    for (file, read) in FILES.iter().zip(reads.chars()) {
        let written = world.read(file).contains("more");
        let checked = (permits("fs.read", file), permits("fs.write", file));
        assert_eq!(checked, (read == 'r', written), "{file} with {flags}");
        access.push(if written { 'w' } else { read });
    }
    access
}

#[test]
fn check_agrees_with_the_kernel_on_nested_rules_in_any_order() {
    let world = World::new();
    let mut rules = [
        ("permit", "fs.read", "~/data"),
        ("deny", "fs.read", "~/data/private/**"),
        ("permit", "fs.*", "~/data/private/open"),
        ("permit", "fs.*", "~/data/out/**"),
        ("deny", "fs.write", "~/data/out/fixed"),
        ("deny", "fs.read", "{hr,**/*.db}"),
        ("deny", "fs.write", "docs/*"),
    ]
    .map(|(verdict, action, path)| {
        format!("[[rule]]\nverdict = '{verdict}'\naction = '{action}'\npath = '{path}'\n")
    });
    for view in ["--staged", "--live"] {
        world.configure(&rules.concat());
        assert_eq!(agrees(&world, "", view), "w--rw-w--r---wr", "{view}");
        rules.reverse();
    }
    assert_eq!(agrees(&world, "-p lector", "-q"), "r--rr-r--r---wr");
}

#[test]
fn check_agrees_with_the_kernel_on_a_whole_policy_in_blocks() {
    let world = World::new();
    let blocks = "allow:\n  tool = fs.read\n  path = [src/**, docs/**]\n\
                  allow:\n  tool = fs.write\n  path = docs/drafts/**\n";
    world.write("../own.policy", blocks);
    assert_eq!(
        agrees(&world, "--policy ../own.policy", "--staged"),
        "r-rrw----------"
    );
}
