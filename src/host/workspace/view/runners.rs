//! What the host runs although no protected name says so: the files that a protected one names, programs that
//! would shadow the system's, and bytecode.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::base::links::collapse;
use crate::base::text;
use crate::policy::Policy;
use crate::policy::sections::workspace::Dependencies;

const MAX_FILE: u64 = 256 << 10;
const MAX_NAMED: usize = 200;
/// How many scripts deep the names are followed.
const DEPTH: usize = 3;
/// Parts of the paths of the protected files whose commands run on the host without being asked for. CI's do
/// not, and a workflow names half the project.
const AUTOMATIC: [&str; 17] = [
    "/.envrc",
    "lefthook",
    "/.pre-commit-config",
    "/.husky/",
    "/.githooks/",
    "/.git/hooks/",
    "mise",
    "/.yarnrc",
    "/.npmrc",
    "/pnpm-workspace.",
    "/rust-toolchain",
    "/.cargo/config",
    "/.claude/settings",
    "/.claude/hooks/",
    "/.mcp.json",
    "/.huskyrc",
    "/.simple-git-hooks",
];
const SCRIPT_ENDS: [&str; 12] = [
    "sh", "bash", "zsh", "fish", "js", "cjs", "mjs", "ts", "py", "rb", "pl", "nix",
];
const ONLY_READ: &str = "babel biome black esbuild eslint exclude files flake8 glob isort mypy ncc prettier rollup ruff \
    shellcheck swc tsc tsup";
/// The scripts that `npm install`, pnpm and yarn run unasked.
pub const INSTALL_SCRIPTS: [&str; 11] = [
    "preinstall",
    "install",
    "postinstall",
    "prepublish",
    "preprepare",
    "prepare",
    "postprepare",
    "predependencies",
    "dependencies",
    "postdependencies",
    "pnpm:devPreinstall",
];

/// The project's files that `file` has the host run. They need not exist.
pub fn named_by(file: &Path, policy: &Policy) -> Vec<PathBuf> {
    let project = &policy.subject.project;
    let Some(relative) = file
        .strip_prefix(project)
        .ok()
        .map(|relative| format!("/{}", relative.display()))
    else {
        return Vec::new();
    };
    let is_manifest = file.ends_with("package.json");
    if !is_manifest && !AUTOMATIC.iter().any(|part| relative.contains(part))
        || relative.ends_with(".sample")
        || policy.is_build_output(file)
    {
        return Vec::new();
    }
    let read = |file: &Path| {
        text::read(file, MAX_FILE)
            .ok()
            .filter(|_| !file.is_symlink())
            .unwrap_or_default()
    };
    let commands = if is_manifest {
        install_commands(&read(file))
    } else {
        read(file)
    };
    let (mut named, mut level) = (Vec::new(), vec![(file.to_owned(), commands)]);
    for _ in 0..DEPTH {
        let mut found = Vec::from_iter(
            level
                .iter()
                .flat_map(|(file, text)| scripts_in(text, file, policy))
                .take(MAX_NAMED),
        );
        found.retain(|path| !named.contains(path) && path != file);
        named.extend(found.iter().cloned());
        let is_shell = |path: &PathBuf| {
            path.extension()
                .is_none_or(|end| end == "sh" || end == "bash")
        };
        level = found
            .into_iter()
            .filter(is_shell)
            .map(|path| (path.clone(), read(&path)))
            .collect();
    }
    named
}

/// The install scripts of a `package.json`, and the scripts that those call.
pub fn install_commands(manifest: &str) -> String {
    let has_any = [
        "install\"",
        "prepare\"",
        "prepublish\"",
        "dependencies\": \"",
    ]
    .iter()
    .any(|end| manifest.contains(end));
    let parsed = has_any
        .then(|| serde_json::from_str::<Value>(manifest).ok())
        .flatten()
        .unwrap_or_default();
    let scripts = &parsed["scripts"];
    let mut names = Vec::from_iter(INSTALL_SCRIPTS.map(String::from));
    let mut commands = String::new();
    for at in 0..MAX_NAMED {
        let Some(name) = names.get(at) else { break };
        let line = scripts[name].as_str().unwrap_or_default();
        commands += &format!("{line}\n");
        let called = line
            .split([' ', ';', '&', '"', '\''])
            .flat_map(|word| ["", "pre", "post"].map(|start| format!("{start}{word}")));
        for name in called
            .filter(|name| scripts[name].is_string())
            .collect::<Vec<_>>()
        {
            names.extend((!names.contains(&name)).then_some(name));
        }
    }
    commands
}

/// Whether a command or a setting may run the files that it names. A compiler or a list of exclusions only reads them.
fn may_run_files(command: &str) -> bool {
    let is_lead =
        |word: &&str| ["", "-", "run", "entry", "npx", "exec", "pnpm", "yarn"].contains(word);
    let mut words = command.split(|c: char| c.is_whitespace() || "\"':".contains(c));
    let first = words.find(|word| !is_lead(word)).unwrap_or_default();
    let has_code = [
        "config", "plugin", "require", "loader", " -c", " -r", "Success",
    ];
    !ONLY_READ.split(' ').any(|program| program == first)
        || has_code.iter().any(|part| command.contains(part))
}

fn scripts_in(text: &str, file: &Path, policy: &Policy) -> Vec<PathBuf> {
    let (project, folder) = (&policy.subject.project, file.parent().unwrap_or(file));
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let commands = lines.flat_map(|line| line.split([';', '&', '|', '`', '(']));
    let words = commands
        .filter(|command| may_run_files(command))
        .flat_map(|line| {
            line.split(|c: char| c.is_whitespace() || "\"'=,;:()[]{}&|<>`".contains(c))
        });
    let words = words.map(|word| {
        word.split_once('/')
            .filter(|(start, _)| start.is_empty() || start.starts_with('$'))
            .map_or(word, |(_, rest)| rest)
    });
    let is_toolchain = file
        .file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with("rust-toolchain"));
    let mut found = Vec::new();
    for word in words
        .filter(|word| word.contains(['/', '.']) && !word.contains(['*', '$', '~']))
        .take(2000)
    {
        let is_script = SCRIPT_ENDS
            .iter()
            .any(|end| Path::new(word).extension().is_some_and(|own| own == *end));
        for (base, is_own) in [
            (folder, folder == project || file.ends_with("package.json")),
            (project.as_path(), false),
        ] {
            let path = collapse(base, word.as_ref());
            let is_run = match path.metadata() {
                Ok(file) if file.is_dir() => is_toolchain && path != *project,
                Ok(file) => {
                    is_script || file.permissions().mode() & 0o100 != 0 || word.contains(".env")
                }
                Err(_) => is_script && is_own && word.contains('/'),
            };
            if is_run
                && path.starts_with(project)
                && !policy.is_build_output(&path)
                && !policy.names_secret(&path)
                && !found.contains(&path)
            {
                found.push(path);
            }
        }
    }
    found
}

/// Whether the host would take a new file at `path` in the place of one that it trusts.
pub fn would_stand_in(path: &Path, policy: &Policy) -> bool {
    is_bytecode(path)
        || would_shadow(path, policy)
        || would_redirect(path, policy)
        || is_stray_dependency(path, policy)
}

/// A link with the name of one of those folders would make any folder stand in for it.
fn would_redirect(path: &Path, policy: &Policy) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    let ends = [
        "/__pycache__",
        "/.venv",
        "/.direnv",
        "/node_modules",
        "/node_modules/.bin",
        "venv/bin",
        "/.direnv/bin",
    ];
    let project = &policy.subject.project;
    (ends.iter().any(|end| bytes.ends_with(end.as_bytes()))
        || bytes.ends_with(b"/venv") && path.parent() == Some(project))
        && path.starts_with(project)
}

/// With `dependencies = "cage"`, a dependency folder that the cage has no own of yet must not reach the host either.
fn is_stray_dependency(path: &Path, policy: &Policy) -> bool {
    let is_dependency = |relative: &Path| {
        relative
            .iter()
            .any(|name| name == "node_modules" || name == "site-packages")
    };
    policy.sections.workspace.dependencies == Dependencies::Cage
        && path
            .strip_prefix(&policy.subject.project)
            .is_ok_and(is_dependency)
}

/// Python trusts it over the source that a diff shows. Installed packages bring their own.
pub fn is_bytecode(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b".pyc")
        && !path
            .iter()
            .any(|name| name == "site-packages" || name == "node_modules")
}

/// A package may replace one of its own language's tools, but not one of the system's programs.
fn would_shadow(path: &Path, policy: &Policy) -> bool {
    let Some((folder, name)) = path.parent().zip(path.file_name()) else {
        return false;
    };
    let end = folder.as_os_str().as_encoded_bytes();
    if !end.ends_with(b"bin") || !path.starts_with(&policy.subject.project) {
        return false;
    }
    let is_on_path = || {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .any(|entry| entry == folder)
    };
    let is_searched = [&b"node_modules/.bin"[..], b"venv/bin", b".direnv/bin"]
        .iter()
        .any(|known| end.ends_with(known))
        || is_on_path();
    let is_languages = ["python", "pypy", "pip"]
        .iter()
        .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        && !end.ends_with(b".bin");
    let is_systems = |system: &&str| {
        let mut head = [0; 64];
        let length = std::fs::File::open(Path::new(system).join(name))
            .and_then(|mut file| file.read(&mut head));
        let first = String::from_utf8_lossy(&head)
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned();
        length.is_ok()
            && !(first.starts_with("#!") && (first.contains("python") || first.contains("node")))
    };
    is_searched
        && !is_languages
        && ["/usr/bin", "/usr/sbin", "/bin", "/sbin"]
            .iter()
            .any(is_systems)
}
