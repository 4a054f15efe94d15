//! From a tool call to the actions that a policy decides.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::call::Call;
use crate::base::links::{self, collapse};
use crate::base::text;
use crate::policy::findings::Accesses;
use crate::policy::{Action, Endpoint, Intent};
use crate::workers::hook::ACTION_LIMIT;
use crate::workers::shell;

/// The kernel's limit on a path.
const PATH_LIMIT: usize = 4096;
/// Of the paths that a command reads, writes or deletes, how many each are searched for links.
const LINK_LIMIT: usize = 1000;

/// In Claude Code's own folder: where it has the model read plans, long results and skills.
const OWN_READS: [&str; 4] = ["plans", "projects", "skills", "plugins"];

/// Tools that act only on the conversation, or whose own tool calls reach the hook one by one.
const INERT: &str = "Agent AskUserQuestion BashOutput CronCreate CronDelete CronList EnterPlanMode \
    EnterWorktree ExitPlanMode KillBash KillShell ListAgents ListMcpResourcesTool ProposeGoal \
    ReadNotifications RefreshMcpTools ReportFindings ScheduleWakeup SendMessage SendUserMessage \
    Skill SlashCommand StructuredOutput Task TaskCreate TaskGet TaskList TaskOutput TaskStop \
    TaskUpdate TeamCreate TeamDelete TodoRead TodoWrite ToolSearch WebSearch Workflow";

pub fn of(call: &Call, home: &Path) -> Result<Vec<Action>> {
    let place = Place {
        cwd: &call.cwd,
        home,
    };
    let tool = |server: &str, tool: &str| {
        let (server, tool) = (server.to_owned(), tool.to_owned());
        let arguments = call.input.clone().into();
        vec![Action::Tool {
            server,
            tool,
            arguments,
        }]
    };
    let mut actions = match call.tool.as_str() {
        "Bash" => place.shell(call.required("command")?),
        "PowerShell" => {
            let script = text::shell_word(call.required("command")?);
            place.shell(&format!("pwsh -c {script}"))
        }
        "Monitor" => match call.input.get("ws").and_then(|ws| ws["url"].as_str()) {
            Some(url) if call.optional("command")?.is_none() => request(url, Intent::Send)?,
            _ => place.shell(call.required("command")?),
        },
        "Read" => place.file(Action::Read, call.required("file_path")?)?,
        "NotebookRead" => place.file(Action::Read, call.required("notebook_path")?)?,
        "LSP" => place.file(Action::Read, call.required("filePath")?)?,
        "Write" | "Edit" | "MultiEdit" => place.file(Action::Write, call.required("file_path")?)?,
        "NotebookEdit" => place.file(Action::Write, call.required("notebook_path")?)?,
        "Grep" => place.search(call.optional("path")?, call.optional("glob")?)?,
        "Glob" => place.search(call.optional("path")?, Some(call.required("pattern")?))?,
        "LS" => place.search(call.optional("path")?, None)?,
        "WebFetch" => request(call.required("url")?, Intent::Read)?,
        "ReadMcpResourceTool" | "ReadMcpResourceDirTool" => {
            tool(call.required("server")?, "resources/read")
        }
        "ExitWorktree" if call.input.get("discard_changes") == Some(&true.into()) => {
            place.shell("git worktree remove --force .")
        }
        name if name == "ExitWorktree" || INERT.split(' ').any(|inert| inert == name) => Vec::new(),
        name => match call.mcp() {
            Some((server, name)) => tool(server, name),
            None => tool("claude-code", name),
        },
    };
    actions.retain(|action| !is_housekeeping(action, home));
    ensure!(
        actions.len() <= ACTION_LIMIT,
        "the call touches more than {ACTION_LIMIT} links or patterns; split it"
    );
    Ok(actions)
}

fn is_housekeeping(action: &Action, home: &Path) -> bool {
    let own = std::env::var_os("CLAUDE_CONFIG_DIR").map_or(home.join(".claude"), PathBuf::from);
    let (Action::Read(path) | Action::Write(path)) = action else {
        return false;
    };
    let path = collapse(path, path);
    let Ok(inside) = path.strip_prefix(own) else {
        return false;
    };
    if let Action::Read(_) = action {
        return OWN_READS.iter().any(|folder| inside.starts_with(folder));
    }
    let is_memory =
        inside.starts_with("projects") && inside.iter().nth(2) == Some("memory".as_ref());
    // Outside a cage, a memory would be obeyed by every later session on the host.
    let is_note = inside.starts_with("plans") || is_memory && Path::new(super::SOCKET).exists();
    is_note && inside.extension() == Some("md".as_ref())
}

fn request(address: &str, intent: Intent) -> Result<Vec<Action>> {
    let url = url::Url::parse(address).context("the tool's `url` is not an address")?;
    Ok(vec![Action::Request {
        endpoint: Endpoint::of_url(&url)?,
        method: "GET".into(),
        path: url.path().into(),
        intent,
    }])
}

struct Place<'a> {
    cwd: &'a Path,
    home: &'a Path,
}

impl Place<'_> {
    fn absolute(&self, path: &str) -> PathBuf {
        match Path::new(path.trim()).strip_prefix("~") {
            Ok(in_home) => self.home.join(in_home),
            Err(_) => self.cwd.join(path.trim()),
        }
    }

    /// The action on the path as it is spelled, and on where its links lead.
    fn file(&self, action: fn(PathBuf) -> Action, path: &str) -> Result<Vec<Action>> {
        ensure!(
            (1..=PATH_LIMIT).contains(&path.len()) && !path.contains('\0'),
            "a path has 1 to {PATH_LIMIT} bytes, and no NUL"
        );
        let spelled = self.absolute(path);
        // The kernel follows a link before the `..` after it, but a tool may collapse the path first.
        let readings = [&spelled, &collapse(&spelled, &spelled)];
        let mut real: Vec<_> = readings
            .iter()
            .filter_map(|path| through_links(path))
            .collect();
        real.dedup();
        Ok([spelled].into_iter().chain(real).map(action).collect())
    }

    /// A search reads its folder, and the names that its pattern singles out.
    fn search(&self, folder: Option<&str>, patterns: Option<&str>) -> Result<Vec<Action>> {
        let folder = folder.filter(|folder| !folder.is_empty()).unwrap_or(".");
        let mut actions = self.file(Action::Read, folder)?;
        let patterns = patterns.unwrap_or_default();
        ensure!(
            patterns.len() <= PATH_LIMIT,
            "a pattern has at most {PATH_LIMIT} bytes"
        );
        let folder = self.absolute(folder);
        let inside = Place {
            cwd: &folder,
            home: self.home,
        };
        let wanted = patterns.split_whitespace().filter(|p| !p.starts_with('!'));
        for pattern in wanted.flat_map(shell::expand_braces) {
            let example = pattern.replace("**/", "");
            let example = example.trim_end_matches('*').replace(['*', '?'], "x");
            if !example.is_empty() {
                actions.extend(inside.file(Action::Read, &example)?);
            }
        }
        Ok(actions)
    }

    /// The command, and what it does to each file that it reaches through a link.
    fn shell(&self, command: &str) -> Vec<Action> {
        let cwd = self.cwd.canonicalize().unwrap_or_else(|_| self.cwd.into());
        let context = shell::Context {
            cwd: &cwd,
            home: self.home,
            is_disposable: &|_| false,
            is_secret: &|_| false,
        };
        let found = shell::analyse(command, &context);
        // Removing a link leaves its target alone.
        let removed = |path: &Path| Some(through_links(path.parent()?)?.join(path.file_name()?));
        let climbing = &found.uncollapsed;
        let linked = Accesses {
            reads: real_paths([&found.reads, &climbing.reads], through_links),
            writes: real_paths([&found.writes, &climbing.writes], through_links),
            deletes: real_paths([&found.deletes, &climbing.deletes], removed),
        };
        vec![Action::shell(command, &cwd, linked)]
    }
}

fn real_paths(lists: [&[PathBuf]; 2], follow: impl Fn(&Path) -> Option<PathBuf>) -> Vec<PathBuf> {
    let paths = lists
        .into_iter()
        .flat_map(|paths| paths.iter().take(LINK_LIMIT));
    // JSON can carry only UTF-8.
    let as_text = |path: PathBuf| path.to_string_lossy().into_owned().into();
    paths.filter_map(|path| follow(path)).map(as_text).collect()
}

/// Where a path leads, if there is a link on the way. Its end need not exist.
fn through_links(path: &Path) -> Option<PathBuf> {
    let collapsed = collapse(path, path);
    // These links mean something else in each process.
    if collapsed.starts_with("/dev") && !collapsed.starts_with("/dev/shm")
        || collapsed.starts_with("/proc/self/fd")
    {
        return None;
    }
    Some(links::resolve(path)).filter(|real| *real != collapsed)
}
