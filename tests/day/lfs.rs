//! Real git-lfs against a server that mints a token for each object.

use crate::office::Office;

const THREE_FILES: &str = "git lfs install; git lfs track '*.bin'; seq 100 > a.bin; seq 200 > b.bin; yes | head -c 70000000 > c.bin
    git add .; git commit -qm 'Add data'";

#[test]
fn objects_ride_on_their_push_and_come_back_with_no_token_inside() {
    let office = Office::new();
    office.bare(THREE_FILES).ok();
    let mut terminal = office.attended("-p publicador", "fails git push");
    terminal.answer(&["LFS objects: 3"], "deny");
    terminal.ends_after(1);
    assert!(office.received("/objects/").is_empty());

    let mut terminal = office.attended("-p publicador", "git push");
    terminal.answer(&["LFS objects: 3", "c.bin"], "{}");
    terminal.ends_after(1);
    let mut sizes = Vec::from_iter(
        office
            .received("gitlab-lfs")
            .iter()
            .map(|sent| sent.body.len()),
    );
    sizes.sort();
    assert_eq!(sizes, [292, 692, 70_000_000]);

    office.allow("--project --repository").ok();
    let fetched = office.unattended("--fail-on-denial", "GIT_TRACE=1 GIT_CURL_VERBOSE=1 git clone -q https://github.com/team/app.git /tmp/a 2>&1; cmp b.bin /tmp/a/b.bin");
    assert!(!fetched.ok().stdout.contains("minted"));
    assert_eq!(office.received("store.example.com").len(), 3);
}

#[test]
fn they_pass_under_allow_send_and_one_without_a_push_is_named() {
    let office = Office::new();
    office.bare(&THREE_FILES.replace("70000000", "7")).ok();
    let mut terminal = office.attended("-p publicador", "git lfs push origin main");
    terminal.expect("3 LFS objects");
    terminal.ends_after(0);
    assert!(office.received("gitlab-lfs").is_empty());
    office
        .unattended("-p publicador --allow-send github.com", "git push")
        .ok();
    assert_eq!(office.received("gitlab-lfs").len(), 3);
}
