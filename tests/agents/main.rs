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
    use support::Run;
    let world = support::World::new();
    for agent in ["aider", "claude", "codex", "gemini", "opencode"] {
        world.caged(&["--agent", agent], "true").ok();
    }
}
