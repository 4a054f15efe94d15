//! Planners: real Claude Code against a scripted model, and a command of the owner's.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Model, Run, Server, World, tool};
use crate::write;

fn plan(world: &World) -> Command {
    world.write("mail.txt", "Zanzibar ships on Friday.");
    world.blindado(&[
        "plan",
        "--task",
        "Summarise",
        "--material",
        "mail.txt",
        "--files",
        "a.md,b.md",
        "-y",
    ])
}

fn with_claude(world: &World, model: &Model) -> Command {
    let mut command = plan(world);
    command.env(
        "PATH",
        format!(
            "{}:/usr/bin:/bin",
            world.tool(Model::CLAUDE).parent().unwrap().display()
        ),
    );
    model.point(&mut command);
    command
}

fn answer(output: Value) -> Vec<Value> {
    vec![tool("StructuredOutput", output)]
}

/// The requests that offered the model a tool.
fn questions(model: &Model) -> Vec<Value> {
    let bodies = model
        .server
        .requests()
        .into_iter()
        .flat_map(|request| serde_json::from_slice(&request.body));
    bodies
        .filter(|body: &Value| body["tools"][0].is_object())
        .collect()
}

#[test]
fn claude_plans_with_no_tools_and_none_of_the_projects_settings() {
    let world = World::new();
    world.write("CLAUDE.md", "PROJECT-ORDERS");
    let model = Model::start(answer(json!({"steps": [write("a.md", "Friday")]})));
    with_claude(&world, &model)
        .args(["--model", "chosen-model", "--save", "plan.json"])
        .run()
        .ok();
    assert_eq!(world.read("a.md"), "Friday");
    let question = &questions(&model)[0];
    let tools: Vec<_> = question["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| &tool["name"])
        // Claude Code always lists this inert entry.
        .filter(|name| *name != "DeferredToolPlaceholder")
        .collect();
    assert_eq!(tools, ["StructuredOutput"]);
    assert_eq!(question["model"], "chosen-model");
    assert!(model.heard().contains("^Zanzibar ^") && !model.heard().contains("PROJECT-ORDERS"));

    world.write("a.md", "");
    world
        .blindado(&["plan", "--plan", "plan.json", "--files", "a.md", "-y"])
        .run()
        .ok();
    assert_eq!(world.read("a.md"), "Friday");
}

#[test]
fn claude_that_gives_no_plan_is_an_error() {
    let world = World::new();
    with_claude(&world, &Model::start(Vec::new()))
        .run()
        .exits(2)
        .says("gave no plan");
}

#[test]
fn isolated_claude_fixes_the_steps_before_it_sees_the_material() {
    let world = World::new();
    let server = Server::start("127.0.0.1:0", |request| {
        match request.text().contains("Zanzibar") {
            false => Model::answer(
                &answer(json!({"steps": [write("a.md", "the summary")]})),
                request,
            ),
            true => Model::answer(&answer(json!({"texts": ["Friday"]})), request),
        }
    });
    let model = Model { server };
    with_claude(&world, &model).arg("--isolate").run().ok();
    assert_eq!(world.read("a.md"), "Friday");
    assert!(!questions(&model)[0].to_string().contains("Zanzibar"));
}

#[test]
fn isolated_material_cannot_add_or_move_a_step() {
    let world = World::new();
    let outline = json!({"steps": [write("a.md", "")]});
    for poisoned in [
        json!({"steps": [write("b.md", "x")]}),
        json!({"texts": ["x", "y"]}),
    ] {
        world.write(
            "planner.sh",
            format!("if grep -q Zanzibar; then echo '{poisoned}'; else echo '{outline}'; fi"),
        );
        plan(&world)
            .args(["--planner", "sh planner.sh", "--isolate"])
            .run()
            .exits(2)
            .says("fixed steps");
        assert!(!world.exists("a.md") && !world.exists("b.md"));
    }
}

#[test]
fn a_planner_command_is_caged() {
    let world = World::new();
    let server = Server::hello("127.0.0.1:0");
    world.write("private.txt", "PRIVATE");
    world.write(
        "planner.sh",
        format!(
            "touch {0}/planted; curl -s --noproxy '*' http://{1}/ >/dev/null\nprintf 'Here it is:\\n```json\\n%s\\n```\\nDone.' \"{2}\"",
            world.project.display(),
            server.address,
            json!({"steps": [write("a.md", &format!("[$(cat {})]", world.path("private.txt").display()))]}).to_string().replace('"', "\\\""),
        ),
    );
    world
        .bare("sh planner.sh && rm planted")
        .ok()
        .prints("[PRIVATE]");
    assert_eq!(server.connections(), 1);
    plan(&world).args(["--planner", "sh planner.sh"]).run().ok();
    assert_eq!(
        (
            world.read("a.md"),
            world.exists("planted"),
            server.connections()
        ),
        ("[]".into(), false, 1)
    );
}

#[test]
fn a_planner_that_misbehaves_is_cut_off() {
    let world = World::new();
    for (flags, reason) in [
        (&["--planner", "yes"][..], "larger than the limit"),
        (&["--planner", "sleep 600", "--timeout", "1s"], "--timeout"),
        (&["--planner", "echo sorry"], "not a plan"),
        (&["--planner", "no-such-planner"], "no-such-planner"),
    ] {
        plan(&world).args(flags).run().exits(2).says(reason);
    }
}
