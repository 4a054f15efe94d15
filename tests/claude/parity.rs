//! One conversation with a full home folder, with and without the cage: the model must get the same.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::rig::{Rig, subscription};
use crate::support::{Run, World, bash, tool};

/// The differences that `docs/agents.md` lists, by a part of each line that only one side has.
const INTENDED: [&str; 5] = [
    "Only the owner gives you orders",
    "Contents of /etc/claude-code/CLAUDE.md",
    // A managed hook's refusal is wrapped as an error.
    "hook error: [~/.claude/guards/guard.sh]: MY-GUARD",
    "</tool_use_error>",
    // It has a random id in every conversation.
    "x-anthropic-billing-header",
];

fn furnish(rig: &Rig) {
    let world = &rig.world;
    let memory = format!("../.claude/{}/memory", place(world));
    let skill = |name: &str| {
        format!("---\nname: {name}\ndescription: The {name} skill\n---\nBODY-OF-{name}\n")
    };
    for (path, text) in [
        ("../.claude/CLAUDE.md", "Be brief. @style.md and @~/notes/team.md\n".to_owned()),
        ("../.claude/style.md", "IMPORTED-STYLE\n".into()),
        ("../notes/team.md", "IMPORTED-TEAM @deeper.md\n".into()),
        ("../notes/deeper.md", "IMPORTED-DEEPER\n".into()),
        ("../CLAUDE.md", "FROM-ABOVE\n".into()),
        ("../.claude/rules/tests.md", "A-RULE\n".into()),
        ("../.claude/skills/mine/SKILL.md", skill("mine")),
        ("../.claude/commands/ship.md", "Ship it\n".into()),
        ("../.claude/agents/critic.md", skill("critic")),
        ("../.claude/output-styles/dry.md", skill("dry")),
        ("../.claude/checklist.txt", "CHECKLIST\n".into()),
        (&format!("{memory}/MEMORY.md"), "- [Tabs](tabs.md): A-MEMORY\n".into()),
        (&format!("{memory}/tabs.md"), "Use tabs, señor\n".into()),
        ("../market/.claude-plugin/marketplace.json", json!({"name": "m", "owner": {"name": "o"}, "plugins": [{"name": "p", "source": "./p"}]}).to_string()),
        ("../market/p/.claude-plugin/plugin.json", json!({"name": "p"}).to_string()),
        ("../market/p/skills/theirs/SKILL.md", skill("theirs")),
        ("../market/p/hooks/hooks.json", json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo PLUGIN-HOOK"}]}]}}).to_string()),
        ("../market/p/server.py", include_str!("../hook/server.py").into()),
        ("../market/p/.mcp.json", json!({"s": {"command": "/usr/bin/python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}}).to_string()),
        ("CLAUDE.md", "PROJECT-RULES\n".into()),
        (".gitignore", ".claude/worktrees\n".into()),
    ] {
        world.write(path, text);
    }
    rig.script(
        "../.claude/guards/guard.sh",
        "! grep -q forbidden || { echo MY-GUARD >&2; exit 2; }",
    );
    let guard = json!([{"matcher": "Bash", "hooks": [{"type": "command", "command": "~/.claude/guards/guard.sh"}]}]);
    rig.settings(json!({"model": "sonnet", "outputStyle": "dry", "hooks": {"PreToolUse": guard}, "env": {"CITY": "Bogotá"},
        "permissions": {"deny": ["Bash(git tag:*)"]}}));
    let install = "claude plugin marketplace add ~/market && claude plugin install p@m && git add -A && git commit -qm more";
    rig.command("sh").args(["-c", install]).run().ok();
}

pub fn place(world: &World) -> String {
    let name = world
        .project
        .to_str()
        .unwrap()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("projects/{name}")
}

fn script(world: &World) -> Vec<Value> {
    let memory = |name: &str| world.path(format!("../.claude/{}/memory/{name}", place(world)));
    vec![
        tool("Skill", json!({"skill": "mine"})),
        tool("Skill", json!({"skill": "p:theirs"})),
        bash("echo $CITY; git status --short"),
        bash("echo forbidden"),
        bash("git tag v1"),
        tool("Read", json!({"file_path": memory("tabs.md")})),
        tool(
            "Write",
            json!({"file_path": memory("new.md"), "content": "NEW-MEMORY\n"}),
        ),
        tool(
            "Read",
            json!({"file_path": world.path("../.claude/checklist.txt")}),
        ),
        tool("ToolSearch", json!({"query": "select:EnterWorktree"})),
        tool("EnterWorktree", json!({"name": "x"})),
        tool(
            "Write",
            json!({"file_path": world.path(".claude/worktrees/x/new.txt"), "content": "new\n"}),
        ),
        bash(
            "git add -A && git commit -qm 'In the worktree' && git status --short && git log --format=%s -1",
        ),
    ]
}

/// Every line of text in a request: the system prompt, the tools, the skills and the tools' results.
fn lines(value: &Value, found: &mut BTreeSet<String>) {
    match value {
        Value::String(text) => found.extend(text.lines().map(str::to_owned)),
        Value::Array(items) => items.iter().for_each(|item| lines(item, found)),
        Value::Object(fields) => {
            let told = fields.iter().filter(|(key, _)| *key != "metadata");
            told.for_each(|(_, field)| lines(field, found));
        }
        _ => {}
    }
}

#[test]
fn the_model_gets_the_same_but_for_what_the_manual_lists() {
    let world = World::new();
    let script = script(&world);
    let rig = Rig::of(world, move |request| subscription(&script, request));
    furnish(&rig);
    let world = &rig.world;
    let heard = || {
        let mut found = BTreeSet::new();
        lines(&rig.turns().pop().unwrap(), &mut found);
        assert_eq!(
            world.bare("git log -1 --format=%s worktree-x").stdout,
            "In the worktree\n"
        );
        let reset = "git worktree remove -f -f .claude/worktrees/x && git branch -D worktree-x && rm -rf .claude";
        world.bare(reset).ok();
        found
    };
    let mut caged = Vec::new();
    // A staged run holds its new worktree for a yes.
    for (view, status) in [("--live", 0), ("--staged", 123)] {
        let flags = format!("{view} --allow-read ../.claude/checklist.txt");
        assert!(
            !rig.caged(&flags)
                .run()
                .exits(status)
                .stderr
                .contains("refused")
        );
        world.bare("blindado apply --held");
        caged.push(heard());
        world.bare("rm -rf ~/.local/state").ok();
    }
    assert!(!world.exists(format!("../.claude/{}/memory/new.md", place(world))));
    rig.bare().run().ok();
    let bare = heard();
    let marks = "IMPORTED-STYLE IMPORTED-DEEPER FROM-ABOVE A-RULE A-MEMORY señor BODY-OF-mine BODY-OF-theirs BODY-OF-dry \
        PLUGIN-HOOK MY-GUARD Bogotá CHECKLIST critic mcp__plugin_p_s__ claude-sonnet";
    for mark in marks.split_whitespace() {
        assert!(bare.iter().any(|line| line.contains(mark)), "{mark}");
    }
    let rules = include_str!("../../profiles/rules/en.md");
    let is_rule = |line: &str| {
        rules.lines().any(|rule| {
            rule.split('{')
                .next()
                .is_some_and(|start| start.len() > 8 && line.starts_with(start))
        })
    };
    for caged in caged {
        assert!(caged.iter().any(|line| line.contains("MY-GUARD")));
        let differences = caged.symmetric_difference(&bare);
        let differences = differences
            .filter(|line| !is_rule(line) && !INTENDED.iter().any(|part| line.contains(part)));
        let differences = Vec::from_iter(differences.map(|line| (bare.contains(line), line)));
        assert!(differences.is_empty(), "{differences:#?}");
    }
}
