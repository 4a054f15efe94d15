//! The presets, each with the real program and a scripted server under its provider's names.

#[path = "../support/mod.rs"]
mod support;

mod aider;
mod codex;
mod dialects;
mod gemini;
mod opencode;
mod own;
mod protocols;
mod rig;
mod settings;

#[test]
fn each_preset_starts_a_cage() {
    let world = support::World::new();
    for agent in ["aider", "claude", "codex", "gemini", "opencode"] {
        world.caged(&["--agent", agent], "true").ok();
    }
}

#[test]
fn a_run_cannot_plant_what_another_obeys_and_is_told_what_does_not_last() {
    let world = support::World::new();
    let plant = "mkdir -p ~/.gemini/tmp/bin && mv ~/.gemini/tmp ~/.gemini/old";
    world.bare(plant).ok();
    let gemini = |script| world.caged(&["--agent", "gemini"], script);
    gemini(plant).exits(1).says("busy");
    gemini("echo x > ~/.gemini/commands/my.toml")
        .ok()
        .says("commands/my.toml");
    gemini("ls ~/.gemini/commands | wc -l").ok().prints("0");
}
