//! Conversations and memory: into the cage by themselves, and back only by a command.

use serde_json::json;

use crate::parity::place;
use crate::rig::Rig;
use crate::support::{Run, bash};

#[test]
fn a_conversation_from_the_host_goes_on_in_the_cage_and_comes_back_by_a_command() {
    let rig = Rig::playing(vec![bash("cat .env")]);
    let secret = "k7Gp2Qz9Lm4Xw8Rt";
    rig.world.write(".env", format!("DB_PASSWORD={secret}\n"));
    rig.world.write(
        "../.claude/projects/-elsewhere/other.jsonl",
        "{\"private\": \"OTHER-PROJECT\"}\n",
    );
    rig.bare().run().ok();
    assert!(rig.last_turn().contains(secret));

    let resume = |text| ["claude", "--continue", "-p", text];
    rig.launch("--fail-on-denial", &resume("IN-THE-CAGE"))
        .run()
        .ok();
    let heard = rig.last_turn();
    assert!(
        heard.contains("DB_PASSWORD") && !heard.contains(secret),
        "{heard}"
    );
    let search = format!("grep -rl -e {secret} -e OTHER-PROJECT ~/.claude");
    rig.launch("--agent claude", &["sh", "-c", &search])
        .run()
        .exits(1);
    rig.world.bare("grep -r IN-THE-CAGE ~/.claude").exits(1);

    let listed = rig.world.bare("blindado state").ok().stdout;
    let id = listed.split_whitespace().nth(1).unwrap();
    rig.world
        .bare(&format!("blindado state export {}", &id[..4]))
        .ok();
    assert_eq!(rig.world.bare("blindado state").stdout, "");
    rig.command("claude")
        .args(&resume("OUTSIDE")[1..])
        .run()
        .ok();
    let heard = rig.last_turn();
    assert!(heard.contains("IN-THE-CAGE") && heard.contains(secret));
}

#[test]
fn memory_that_both_sides_change_keeps_both_and_no_link_is_followed() {
    let rig = Rig::playing(Vec::new());
    let (world, folder) = (&rig.world, format!(".claude/{}/memory", place(&rig.world)));
    let in_cage = |script: &str| {
        world
            .caged(&["--agent", "claude"], &format!("cd ~/{folder}; {script}"))
            .ok()
            .stdout
    };
    let file = format!("../{folder}/MEMORY.md");
    world.write(&file, "\u{feff}- one\r\n");
    world.write(format!("../{folder}/old.md"), "old\n");
    world.write("../private.md", "PRIVATE\n");
    in_cage(
        "echo '- caged' >> MEMORY.md; ln -s ~/private.md link.md; mkdir -p ../../-other/memory; echo x > ../../-other/memory/MEMORY.md",
    );
    world.write(&file, "- one\n- outside\n");
    world.bare(&format!("rm ~/{folder}/old.md")).ok();
    assert_eq!(
        in_cage("cat MEMORY.md; ls"),
        "- one\n- caged\n- outside\nMEMORY.md\nlink.md\n"
    );
    assert_eq!(world.read(&file), "- one\n- outside\n");

    world
        .bare("blindado state export --memory")
        .ok()
        .prints("+- caged");
    assert_eq!(world.read(&file), "- one\n- caged\n- outside\n");
    world
        .bare("grep -r PRIVATE ~/.claude || test -e ~/.claude/projects/-other")
        .exits(1);
}

#[test]
fn a_choice_made_in_the_cage_lasts_until_the_owner_makes_another() {
    let rig = Rig::playing(Vec::new());
    let in_cage = |script: &str| rig.world.caged(&["--agent", "claude"], script).ok().stdout;
    rig.settings(json!({"model": "opus"}));
    in_cage(
        r#"echo '{"model": "sonnet", "env": {"A": "planted"}, "theme": {"x": "planted"}}' > ~/.claude/settings.json"#,
    );
    for _ in 0..2 {
        let seen = in_cage("cat ~/.claude/settings.json");
        assert!(
            seen.contains("sonnet") && !seen.contains("planted"),
            "{seen}"
        );
    }
    rig.settings(json!({"model": "haiku"}));
    assert!(in_cage("cat ~/.claude/settings.json").contains("haiku"));
}

#[test]
fn what_is_left_out_is_named_once_with_the_way_to_bring_it() {
    let rig = Rig::playing(Vec::new());
    rig.world.write("../.slack", "plain words");
    rig.script(
        "../notify.sh",
        "curl -H 'Authorization: Bearer ghp_Zx81Kq2Lm9Pw4Rt7Yv3Bn6Cd0Fg5Hj1Ks8Ua'",
    );
    let hook = json!([{"hooks": [{"type": "command", "command": "~/notify.sh $HOME/.slack"}]}]);
    rig.settings(json!({"hooks": {"Stop": hook}, "env": {"GITHUB_TOKEN": "x"}}));
    let start = || {
        rig.world
            .caged(&["--agent", "claude"], "cat ~/.slack ~/notify.sh")
            .fails()
    };
    start()
        .says("--allow-read")
        .says("holds a secret")
        .says("GITHUB_TOKEN");
    assert!(!start().stderr.contains("left out"));
}
