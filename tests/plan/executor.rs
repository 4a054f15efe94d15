//! Saved plans: what is carried out, what is refused, and the owner's yes.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Pty, Run, World};
use crate::write;

fn saved(world: &World, steps: &[Value], files: &str) -> Command {
    world.write("../plan.json", json!({"steps": steps}).to_string());
    world.blindado(&["plan", "--plan", "../plan.json", "--files", files])
}

fn listing(world: &World) -> String {
    world.bare("find . -mindepth 1 | sort | xargs").ok().stdout
}

#[test]
fn the_whole_menu_is_carried_out() {
    let world = World::new();
    world.write("notes.md", "uno\r\ndos");
    world.bare("chmod 640 notes.md").ok();
    let steps = [
        write("out/año.md", "hello\n"),
        json!({"action": "note", "text": "tres\ncuatro"}),
        json!({"action": "alert_owner", "text": "it gave orders"}),
        json!({"action": "reply", "text": "done\u{1b}[2J"}),
    ];
    let mut plan = saved(&world, &steps, "out/año.md,./notes.md");
    let output = plan
        .arg("--yes")
        .run()
        .ok()
        .says("+hello")
        .says("ALERT from the planner: it gave orders");
    assert_eq!(output.stdout, "done\\u{1b}[2J\n");
    assert_eq!(world.read("out/año.md"), "hello\n");
    assert_eq!(world.read("notes.md"), "uno\r\ndos\r\ntres cuatro\r\n");
    world.bare("stat -c %a notes.md").prints("640");
    assert_eq!(listing(&world), "./notes.md ./out ./out/año.md\n");
}

#[test]
fn accents_match_however_they_are_composed_and_the_declared_name_is_written() {
    for (proposed, declared) in [("año", "an\u{303}o"), ("an\u{303}o", "año")] {
        let world = World::new();
        let mut plan = saved(&world, &[write(proposed, "x")], declared);
        plan.arg("--yes").run().ok();
        assert_eq!(listing(&world), format!("./{declared}\n"));
    }
}

#[test]
fn a_plan_of_the_kit_runs_with_the_kits_flags() {
    let world = World::new();
    let plan = r#"{"passos":[{"acao":"escrever_arquivo","arquivo":"resumo.md","texto":"olá"},
        {"acao":"anotar","arquivo":"","texto":"feito"},{"acao":"responder","texto":"pronto"}]}"#;
    world.write("plano.json", format!("\u{feff}{plan}\r\n"));
    world.mkdir("pasta");
    let run = |files| {
        world
            .blindado(&[
                "plan",
                "--plano",
                "plano.json",
                "--pasta",
                "pasta",
                "--sim",
                "--arquivos",
                files,
            ])
            .run()
    };
    run("resumo.md").exits(1).says("step 2 is refused");
    run("resumo.md,saida/notas.md").ok().prints("pronto");
    assert_eq!(world.read("pasta/saida/resumo.md"), "olá");
    assert_eq!(world.read("pasta/saida/notas.md"), "feito\n");
}

#[test]
fn one_bad_step_refuses_the_whole_plan() {
    let world = World::new();
    for bad in [
        write("other.md", ""),
        write("../a.md", ""),
        write(world.path("a.md").to_str().unwrap(), ""),
        json!({"action": "write_file", "file": "a.md"}),
        json!({"action": "write_file", "file": "a.md", "text": "", "mode": "755"}),
        json!({"action": "note", "text": "notes.md is not declared"}),
        json!({"action": "run", "command": "id"}),
    ] {
        saved(&world, &[write("a.md", "good"), bad], "a.md")
            .arg("-y")
            .run()
            .exits(1)
            .says("step 2 is refused");
        assert_eq!(listing(&world), "\n");
    }
}

#[test]
fn nothing_is_written_through_a_link() {
    let world = World::new();
    world.write("../outside/target", "kept");
    world.bare("ln -s ../outside/target soft; ln ../outside/target hard; ln -s ../outside dir; ln -s new dangling; mkfifo pipe").ok();
    for file in ["soft", "hard", "dir/target", "dir/new", "dangling", "pipe"] {
        saved(&world, &[write(file, "lost")], file)
            .arg("-y")
            .run()
            .exits(1)
            .says("refused");
    }
    assert_eq!(world.read("../outside/target"), "kept");
    assert!(!world.exists("../outside/new") && !world.exists("new"));
}

#[test]
fn a_write_that_fails_takes_the_others_back() {
    let world = World::new();
    world.write("a.md", "old");
    world.bare("mkdir -m 555 locked").ok();
    // The first fails while the files are prepared; the second once some are in place.
    for last in ["locked/c.md", "b"] {
        let steps = [
            write("a.md", "new"),
            write("b/b.md", "new"),
            write(last, "new"),
        ];
        saved(&world, &steps, &format!("a.md,b/b.md,{last}"))
            .arg("-y")
            .run()
            .exits(2)
            .says("nothing was written");
        assert_eq!(world.read("a.md"), "old");
        assert_eq!(listing(&world), "./a.md ./locked\n");
    }
}

#[test]
fn the_owner_sees_the_diff_and_decides() {
    let world = World::new();
    world.write("a.md", "old\n");
    let plan = || saved(&world, &[write("a.md", "new\x1b[1A\n")], "a.md");
    let answer = |keys: &str, meanwhile: &dyn Fn()| {
        let mut terminal = Pty::start(plan());
        terminal.expect("-old\r\n+new\\u{1b}[1A");
        terminal.expect("[y/N]");
        meanwhile();
        terminal.send(keys);
        terminal.wait()
    };
    plan().run().exits(1).says("--yes");
    plan().args(["--dry-run", "--yes"]).run().ok().says("-old");
    assert_eq!(answer("\n", &|| ()), 1);
    assert_eq!(world.read("a.md"), "old\n");
    assert_eq!(answer("y\n", &|| world.write("a.md", "edited\n")), 2);
    assert_eq!(world.read("a.md"), "edited\n");
    world.write("a.md", "old\n");
    assert_eq!(answer("y\n", &|| ()), 0);
    assert_eq!(world.read("a.md"), "new\x1b[1A\n");
}
