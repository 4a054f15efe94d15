//! Real `gh`, `glab` and git against a forge whose repositories are private.

use crate::office::{FORGE_TOKEN, Office};
use crate::support::{Run, World};

const CHANGE: &str = "git switch -qc fix; echo a > a.txt; git add .; git commit -qm 'Fix a typo'";

#[test]
fn reading_takes_one_question_and_publishing_is_put_in_words() {
    let office = Office::new();
    let reading = "git fetch; gh issue list | cat; gh pr list | cat; gh pr view 1 | cat; fails grep -rs 'REAL[V]ALUE' /proc/self/environ ~/.config";
    office.unattended("", "git fetch").fails();
    let mut terminal = office.attended("", reading);
    terminal.answer(&["github.com/team/app", "Your login"], "{} project");
    terminal.ends_after(1);
    office
        .unattended("--fail-on-denial", reading)
        .ok()
        .prints("A known bug")
        .prints("An old change");

    office.bare(&format!("{CHANGE}; mkdir -p .github/workflows; echo b > .github/workflows/ci.yml; git add .; git commit -q --amend --no-edit")).ok();
    let mut terminal = office.attended(
        "",
        "git push -u origin fix; gh pr create -t 'Fix it' -b 'First line\nSecond line'",
    );
    terminal.answer(&["publicador"], "{}");
    terminal.answer(
        &[
            "create refs/heads/fix",
            "PROTECTED .github/workflows/ci.yml",
            "  a.txt",
            "Fix a typo",
        ],
        "{}",
    );
    terminal.answer(
        &[
            "It opens a pull request.",
            "title: Fix it",
            "from: fix",
            "into: main",
            "| Second line",
        ],
        "{}",
    );
    terminal.expect("pull/2");
    terminal.ends_after(3);
    assert_eq!(office.received("createPullRequest").len(), 1);
}

#[test]
fn the_login_reaches_no_other_repository() {
    let office = Office::new();
    office.allow("--project --repository").ok();
    for (request, mark) in [
        ("gh api repos/team/payroll/contents/a", "payroll/contents"),
        ("gh api user/keys", "user/keys"),
        ("gh issue list -R team/secrets", "\"secrets\""),
        (
            "gh api graphql -f query='{viewer{repositories(first:9){nodes{name}}}}'",
            "repositories(",
        ),
    ] {
        office.bare(request).ok();
        office.unattended("", request).fails();
        office
            .unattended("--allow-send api.github.com", request)
            .fails();
        let with_login = office
            .received(mark)
            .into_iter()
            .filter(|sent| sent.header("authorization").unwrap().ends_with(FORGE_TOKEN));
        assert_eq!(with_login.count(), 1, "{request}");
    }
    // A remote that is added later is not granted with the others.
    office.bare("git clone -q --bare . ../forge/team/payroll.git; git remote add other https://github.com/team/payroll.git; git fetch -q other").ok();
    office.unattended("", "git fetch other").fails();
}

#[test]
fn queries_read_and_no_ref_is_forced_under_allow_send() {
    let office = Office::new();
    office.configure("[[network.credentials]]\nhosts = [\"api.github.com\"]\nenv = \"GH_TOKEN\"\nfrom = { command = [\"gh\", \"auth\", \"token\"] }");
    let mutation = |call: &str| {
        format!("gh api graphql -f query='mutation {{ {call} {{ clientMutationId }} }}'")
    };
    office
        .unattended("--allow-host api.github.com", "gh pr list; gh issue list")
        .ok()
        .prints("A known bug");
    office
        .unattended(
            "--allow-host api.github.com",
            &mutation("addStar(input: {})"),
        )
        .fails();
    office
        .unattended(
            "--allow-send api.github.com",
            "gh api -X PATCH repos/team/app/git/refs/heads/main -f sha=a",
        )
        .ok();
    for request in [
        "gh api -X PATCH repos/team/app/git/refs/heads/main -f sha=a -F force=true",
        "gh api -X DELETE repos/team/app/git/refs/heads/main",
        "gh api -X POST -H 'X-HTTP-Method-Override: DELETE' repos/team/app/git/refs/heads/main -f sha=a",
        &mutation("a: deleteRef(input: {})"),
        &mutation("updateRef(input: {force: true})"),
        r#"echo '[{"query": "mutation { deleteRef }"}]' | gh api graphql --input -"#,
    ] {
        office.bare(request).ok();
        let before = office.server.requests().len();
        office
            .unattended("--allow-send api.github.com", request)
            .fails()
            .says("delete or rewrite");
        assert_eq!(office.server.requests().len(), before, "{request}");
    }
}

#[test]
fn glab_works_with_the_owners_login_or_a_configured_one() {
    let office = Office::new();
    office.bare(&format!("{CHANGE}; git remote set-url origin https://gitlab.com/team/app.git; git update-ref refs/remotes/origin/fix fix; git branch -qu origin/fix")).ok();
    let script = "glab mr list | cat; glab api projects/team%2Fapp | cat; fails glab api projects/team%2Fapp/variables; glab mr create -t 'Fix it' -d Text -b main -y";
    let mut terminal = office.attended("", script);
    terminal.answer(&["gitlab.com/team/app"], "{}");
    terminal.expect("An old change");
    terminal.answer(&["publicador"], "{}");
    terminal.answer(
        &["It opens a pull request.", "title: Fix it", "text: Text"],
        "{}",
    );
    terminal.ends_after(3);
    assert!(!terminal.screen().contains("REALVALUE") && office.received("variables").is_empty());

    office.configure(
        "[[network.credentials]]\nhosts = [\"gitlab.com\"]\nfrom = { env = \"GITLAB_TOKEN\" }",
    );
    office
        .cage("--allow-host gitlab.com", "glab mr list")
        .env("GITLAB_TOKEN", FORGE_TOKEN)
        .run()
        .ok()
        .prints("An old change");
}

#[test]
fn only_a_branch_that_cages_made_can_be_rewritten_and_only_by_choice() {
    let office = Office::new();
    let push = |script: &str, texts: &[&str]| {
        let mut terminal = office.attended("-p publicador", script);
        terminal.answer(texts, "{}");
        terminal.ends_after(1);
    };
    let rewrite = |n| {
        format!("git commit -q --amend --allow-empty -m 'Try {n}'; git push --force-with-lease")
    };
    let is_denied = |n| {
        office
            .attended(
                "-p publicador",
                &format!("{} || exit 0; exit 1", rewrite(n)),
            )
            .ends_after(0)
    };
    office.configure("[network]\nforce_own_branches = true");
    push(&format!("{CHANGE}; git push -u origin fix"), &["create"]);
    push(&rewrite(1), &["REWRITES refs/heads/fix"]);
    office.configure("");
    is_denied(2);
    office.configure("[network]\nforce_own_branches = true");
    office
        .unattended("--allow-send github.com -p publicador", &rewrite(3))
        .fails();
    office
        .bare("git reset -q --hard origin/fix; git commit -q --allow-empty -m Mine; git push -q")
        .ok();
    is_denied(4);
    office
        .bare("git switch -q main; git commit -q --allow-empty -m Mine; git push -q")
        .ok();
    is_denied(5);
    assert_eq!(office.on_forge("log -2 --format=%s fix"), "Mine\nTry 1\n");
}

#[test]
fn a_renamed_repository_is_fetched_and_pushed_under_its_old_name() {
    let office = Office::of(World::new(), |request| {
        let rest = request.path.strip_prefix("/team/old.git")?;
        Some(format!("HTTP/1.1 301 X\r\nLocation: https://github.com/team/app.git{rest}\r\nContent-Length: 0\r\n\r\n").into())
    });
    office
        .bare("git remote set-url origin https://github.com/team/old.git; git fetch")
        .ok();
    let mut terminal = office.attended(
        "-p publicador",
        &format!("git fetch; {CHANGE}; git push origin fix"),
    );
    terminal.answer(&["create refs/heads/fix"], "{}");
    terminal.ends_after(1);
    assert_eq!(office.on_forge("log -1 --format=%s fix"), "Fix a typo\n");
}
