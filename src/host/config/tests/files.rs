use super::*;
use Treatment::{Masked, MaskedIfSecret, Ordinary, Protected, ReadOnly};
use Verdict::{Deny, Hold, Permit};

/// A name that ends in a slash is a folder.
#[track_caller]
fn treated(owner: &Owner, policy: &Policy, expected: Treatment, names: &str) {
    for name in names.split_whitespace() {
        let path = owner.path(name.trim_end_matches('/'));
        assert_eq!(
            policy.treatment(&path, name.ends_with('/')),
            expected,
            "{name}"
        );
    }
}

#[test]
fn secrets_are_known_by_name_at_any_depth() {
    let owner = Owner::new();
    for profile in ["lector", "escritor", "publicador"] {
        let policy = owner.load(&format!("-p {profile}"));
        let names = ".env a/b/.env.local ñ/.ENV.production deploy/id_ed25519 .aws/credentials x/.ssh/ \
                     prod.tfstate .git/git-crypt/keys/ ~/.ssh/ ~/.config/gh/hosts.yml ~/.local/state/blindado/";
        treated(&owner, &policy, Masked, names);
        treated(
            &owner,
            &policy,
            MaskedIfSecret,
            "a/server.pem ca.pem tls.key .npmrc prod.env",
        );
        let names = ".env.example .env.local.sample .env/ .env/bin/python id_rsa.pub src/env.rs ca.crt ~/notes.txt";
        treated(&owner, &policy, Ordinary, names);
    }
    let policy = owner.load("");
    let read = |name| verdict(&policy, Action::Read(owner.path(name)));
    assert_eq!(
        [".env", "server.pem", "~/.ssh/config", "/etc/shadow"].map(read),
        [Deny; 4]
    );
    let public = [
        ".env.example",
        "ca-bundle.pem",
        "/etc/ssl/certs/a.pem",
        "/tmp/x",
    ];
    assert_eq!(public.map(read), [Permit; 4]);
}

#[test]
fn what_the_host_would_run_is_protected_at_any_depth() {
    let owner = Owner::new();
    let policy = owner.load("");
    let names = ".git/config .git/hooks/ .git/hooks/pre-commit a/b/.git/commondir sub/.git .git/info \
        .git/modules/a/b/config .git/modules/a/hooks/post-merge .git/worktrees/w/config.worktree \
        .git/worktrees/w/commondir .git/rebase-merge/git-rebase-todo .claude/ a/.claude/settings.json \
        docs/CLAUDE.md AGENTS.md .mcp.json a/.cargo/config.toml .cargo .github .vscode/tasks.json \
        .github/workflows/ci.yml blindado.toml node_modules/x/.Claude/settings.json .cursor/rules/a.mdc";
    treated(&owner, &policy, Protected, names);
    let names = ".git/ .git/HEAD .git/index .git/refs/heads/config .git/refs/heads/hooks/x .git/info/ \
        .git/modules/a/ .git/worktrees/w/HEAD .git/rebase-merge/ .git/objects/ab/cd src/config src/hooks/a.ts \
        .github/ .github/CODEOWNERS node_modules/@a/b/.github/workflows/ci.yml node_modules/a/.travis.yml .cargo/ README.md";
    treated(&owner, &policy, Ordinary, names);
    for may_hold_a_secret in [".npmrc", ".envrc"] {
        assert!(policy.is_protected(&owner.path(may_hold_a_secret), false));
    }
}

#[test]
fn each_profile_gives_its_own_access() {
    let owner = Owner::new();
    for (profile, expected) in [
        ("leitor", [Permit, Deny, Deny, Deny, Deny, Deny]),
        ("escritor", [Permit, Permit, Hold, Permit, Hold, Deny]),
        ("publicador", [Permit, Permit, Hold, Permit, Hold, Deny]),
    ] {
        let policy = owner.load(&format!("-p {profile}"));
        let actions = [
            Action::Read(owner.path("src/a.rs")),
            Action::Write(owner.path("src/a.rs")),
            Action::Delete(owner.path("src/a.rs")),
            Action::Delete(owner.path("target/debug/a")),
            Action::Write(owner.path(".git/config")),
            Action::Write(owner.path("~/.bashrc")),
        ];
        assert_eq!(
            actions.map(|action| verdict(&policy, action)),
            expected,
            "{profile}"
        );
        assert_eq!(policy.project_writable(), profile != "leitor");
    }
}

#[test]
fn build_output_is_known_by_the_policys_names() {
    let owner = Owner::new();
    let policy = owner.configure("names.build = ['out/', '!dist/']").load("");
    let is = |name| policy.is_build_output(&owner.path(name));
    assert_eq!(
        ["target", "a/node_modules/b/c.js", "out/a", "a.pyc"].map(is),
        [true; 4]
    );
    assert_eq!(
        ["src/a.rs", "dist/a", ".git/refs/heads/build/x", "targets"].map(is),
        [false; 4]
    );
}

#[test]
fn rules_on_files_reach_the_kernel() {
    let owner = Owner::new();
    for file in [
        "~/data/a",
        "~/data/out/a",
        "~/data/out/fixed/a",
        "~/data/private/a",
    ] {
        owner.write(file, "");
    }
    owner.configure(
        r#"rule = [
        { verdict = "deny", action = "fs.read", path = ["~/data/private", "customers", "**/*.db"] },
        { verdict = "deny", action = "fs.write", path = ["~/data/out/fixed/**", "docs/*"] },
        { verdict = "permit", action = "fs.read", path = "~/data/**" },
        { verdict = "permit", action = "fs.*", path = "~/data/out" },
        { verdict = "hold", action = "fs.write", path = "Makefile" },
        ]"#,
    );
    let policy = owner.load("");
    assert_eq!(policy.readable, [owner.path("~/data")]);
    assert_eq!(policy.writable, [owner.path("~/data/out")]);
    treated(
        &owner,
        &policy,
        Masked,
        "customers/ customers/a a/b.DB ~/data/private/ ~/data/x.db",
    );
    treated(&owner, &policy, ReadOnly, "docs/a.md ~/data/out/fixed/");
    treated(&owner, &policy, Protected, "Makefile");
    assert!(policy.is_protected(&owner.path("docs/ca.pem"), false));
    treated(
        &owner,
        &policy,
        Ordinary,
        "a/customers docs/sub/ docs/sub/a a/Makefile ~/data/a",
    );
    assert_eq!(
        verdict(&policy, Action::Write(owner.path("customers/a"))),
        Deny
    );
}

#[test]
fn a_rule_on_the_whole_project_is_not_missed() {
    let owner = Owner::new();
    for path in ["**", ".", "~/build", "**/build/**", "@project", "*/*"] {
        let rule = format!("[[rule]]\nverdict = 'deny'\naction = 'fs.read'\npath = '{path}'");
        treated(&owner, &owner.configure(&rule).load(""), Masked, "src/a.rs");
    }
}

#[test]
fn an_allowed_secret_is_one_file_and_does_not_beat_a_rule() {
    let owner = Owner::new();
    owner.write(".env", "A=1").write("~/.aws/credentials", "");
    let policy = owner
        .configure("allow_secret = ['.env', 'absent']")
        .load("--allow-secret ~/.aws/credentials");
    treated(&owner, &policy, Ordinary, ".env ~/.aws/credentials");
    treated(&owner, &policy, Masked, "a/.env ~/.aws/config");
    assert_eq!(policy.allowed_secrets.len(), 2);
    owner.write("blindado.toml", "[[rule]]\nverdict = 'deny'\npath = '.env'");
    treated(&owner, &owner.load(""), Masked, ".env");
    assert!(
        owner
            .error("--allow-read ~/.aws")
            .contains("--allow-secret")
    );
    assert!(
        owner
            .error("--allow-read ~/absent")
            .contains("absent: No such file")
    );
}

#[test]
fn on_disk_links_and_contents_count() {
    let owner = Owner::new();
    let key = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\n-----END PRIVATE KEY-----\n";
    owner
        .write("ca.pem", key)
        .write("roots2.pem", key.replace("PRIVATE KEY", "CERTIFICATE"));
    std::os::unix::fs::symlink(owner.path("~/.ssh/id"), owner.path("notes")).unwrap();
    let policy = owner.load("");
    let read = |name| policy.decide_on_disk(&Action::Read(owner.path(name)), &State::default());
    let verdicts = ["ca.pem", "notes", "roots2.pem"].map(|name| read(name).verdict);
    assert_eq!(verdicts, [Deny, Deny, Permit]);
}

#[test]
fn a_link_in_the_project_aims_no_permit_outside_it() {
    let owner = Owner::new();
    owner.write("~/.ssh/id", "").write("real/a", "");
    for (link, target) in [(".env", "~/.ssh/id"), ("data", "~/.ssh"), ("alias", "real")] {
        std::os::unix::fs::symlink(owner.path(target), owner.path(link)).unwrap();
    }
    for key in ["allow_secret = ['.env']", "allow_read = ['data']"] {
        assert!(
            owner
                .configure(key)
                .error("")
                .contains("a link out of the project")
        );
    }
    let rules =
        "rule = [{ verdict = 'permit', path = 'data' }, { verdict = 'deny', path = 'alias' }]";
    let policy = owner.configure(rules).load("");
    assert!(policy.readable.is_empty() && policy.writable.is_empty());
    treated(&owner, &policy, Masked, "real/a");
}

#[test]
fn only_a_trusted_rule_hides_a_file_of_the_system() {
    let owner = Owner::new();
    let text =
        "names.secret = ['{a,/etc/passwd}']\n[[rule]]\nverdict = 'deny'\npath = '/etc/group'";
    let hidden = |policy: Policy| {
        let restricted = policy.restricted();
        ["/etc/passwd", "/etc/group"].map(|file| restricted.contains(&(file.into(), Masked)))
    };
    assert_eq!(
        hidden(owner.write("blindado.toml", text).load("")),
        [false; 2]
    );
    assert_eq!(hidden(owner.configure(text).load("")), [true; 2]);
}

#[test]
fn a_permit_on_the_cages_own_folders_does_not_bring_in_the_hosts() {
    let owner = Owner::new();
    let rule = "[[rule]]\nverdict = 'permit'\npath = ['**', '/tmp/**', '/proc/**', '/dev/null']";
    let policy = owner.configure(rule).load("");
    assert!(policy.readable.is_empty() && policy.writable.is_empty());
    assert!(owner.error("--allow-read /").contains("name the folders"));
}

#[test]
fn a_folder_in_tmp_is_writable_only_if_the_owner_says_so() {
    let (owner, folder) = (Owner::new(), tempfile::tempdir_in("/tmp").unwrap());
    let load = |flag| owner.load(&format!("--allow-{flag} {}", folder.path().display()));
    let (read, write) = (load("read"), load("write"));
    assert!(read.readable == [folder.path()] && read.writable.is_empty());
    assert_eq!(write.writable, [folder.path()]);
}
