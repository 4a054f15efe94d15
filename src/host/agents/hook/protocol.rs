//! The hook protocols of the agents. The others' calls are restated as Claude Code's, and decided
//! as such.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::CAGED_EXECUTABLE;
use super::call::{Call, Event};
use crate::base::{links, text};

/// Tools that act only on the conversation, or whose own tool calls reach the hook one by one.
const CODEX_INERT: &str = "close_agent create_goal followup_task get_goal interrupt_agent \
    list_agent_models list_agents request_user_input request_user_input_async resume_agent send_input \
    send_message send_message_to_user_async sleep spawn_agent update_goal update_plan wait wait_agent";
const GEMINI_INERT: &str = "activate_skill ask_user complete_task enter_plan_mode exit_plan_mode \
    get_internal_docs google_web_search invoke_agent list_mcp_resources tracker_add_dependency \
    tracker_create_task tracker_get_task tracker_list_tasks tracker_update_task tracker_visualize \
    update_topic write_todos";
const OPENCODE_INERT: &str = "invalid plan_enter plan_exit question skill task todoread todowrite";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Claude,
    Codex,
    Gemini,
    Opencode,
}

impl Protocol {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// What the agent runs, in whichever shell. It goes on with the tool unless the hook exits with
    /// 2 and gives a reason, so a crash has to end that way too.
    pub fn command(self) -> String {
        let name = self.name();
        format!(
            "/bin/sh -c '{CAGED_EXECUTABLE} hook --agent {name} || {{ echo blindado: the hook failed >&2; exit 2; }}'"
        )
    }

    /// Whether the agent can put a question to the owner on the hook's behalf.
    pub(super) fn has_prompt(self) -> bool {
        self == Self::Claude
    }

    /// The calls of Claude Code's that would do what this one does.
    pub(super) fn restate(self, call: &Call) -> Result<Vec<Call>> {
        let (known, inert) = match self {
            Self::Claude => (None, ""),
            Self::Codex => (codex(call)?, CODEX_INERT),
            Self::Gemini => (gemini(call)?, GEMINI_INERT),
            Self::Opencode => (opencode(call)?, OPENCODE_INERT),
        };
        if let Some(known) = known {
            return Ok(known);
        }
        if inert.split_whitespace().any(|name| name == call.tool) {
            return Ok(Vec::new());
        }
        let tool = match self == Self::Claude || call.mcp().is_some() {
            true => call.tool.clone(),
            false => format!("mcp__{}__{}", self.name(), call.tool),
        };
        Ok(vec![like(call, &tool, call.input.clone().into())])
    }

    /// A finished call, under the name by which its result is judged.
    pub(super) fn finished(self, mut call: Call) -> Call {
        match (self, call.tool.as_str()) {
            (Self::Gemini, "run_shell_command") | (Self::Opencode, "bash") => {
                call.tool = "Bash".into()
            }
            (Self::Opencode, "webfetch") => call.tool = "WebFetch".into(),
            (Self::Opencode, "websearch") => call.tool = "WebSearch".into(),
            _ => {}
        }
        call
    }

    /// `reply` has the fields of Claude Code's `hookSpecificOutput`.
    pub(super) fn envelop(self, event: Event, mut reply: Value) -> Value {
        if matches!(self, Self::Codex | Self::Gemini) {
            // They take a field that they do not know for a failed hook, or ignore it.
            reply
                .as_object_mut()
                .map(|fields| fields.remove("updatedToolOutput"));
        }
        reply["hookEventName"] = match (self, event) {
            (Self::Gemini, Event::PreToolUse) => {
                return json!({"decision": "deny", "reason": reply["permissionDecisionReason"]});
            }
            (Self::Gemini, _) => "AfterTool".into(),
            _ => format!("{event:?}").into(),
        };
        json!({"hookSpecificOutput": reply})
    }
}

type Restated = Result<Option<Vec<Call>>>;

fn codex(call: &Call) -> Restated {
    Ok(Some(match call.tool.as_str() {
        "Bash" => vec![shell(call, "workdir")?],
        "apply_patch" => patch(call, call.required("command")?),
        "view_image" => vec![file(call, "Read", call.required("path")?)],
        _ => return Ok(None),
    }))
}

fn gemini(call: &Call) -> Restated {
    if let (Some(server), Some(tool)) = (
        call.mcp_context["server_name"].as_str(),
        call.mcp_context["tool_name"].as_str(),
    ) {
        let name = format!("mcp__{server}__{tool}");
        return Ok(Some(vec![like(call, &name, call.input.clone().into())]));
    }
    Ok(Some(match call.tool.as_str() {
        "run_shell_command" => vec![shell(call, "dir_path")?],
        "read_file" => vec![file(call, "Read", call.required("file_path")?)],
        "write_file" | "replace" => match call.required("file_path")? {
            path if is_gemini_note(path) => Vec::new(),
            path => vec![file(call, "Write", path)],
        },
        "list_directory" => vec![search(call, "dir_path", None)?],
        "glob" => vec![search(call, "dir_path", call.optional("pattern")?)?],
        "grep_search" => vec![search(call, "dir_path", call.optional("include_pattern")?)?],
        "read_many_files" => {
            let patterns = call.input.get("include").and_then(Value::as_array);
            let patterns = patterns.context("the call of read_many_files has no `include`")?;
            let each = |pattern: &Value| search(call, "dir_path", pattern.as_str());
            patterns.iter().map(each).collect::<Result<_>>()?
        }
        "web_fetch" => {
            let words = call.optional("prompt")?.unwrap_or("").split_whitespace();
            let addresses =
                words.filter(|word| url::Url::parse(word).is_ok_and(|url| url.has_host()));
            let addresses = addresses.chain(call.optional("url")?);
            addresses.map(|url| fetch(call, url)).collect()
        }
        _ => return Ok(None),
    }))
}

fn opencode(call: &Call) -> Restated {
    Ok(Some(match call.tool.as_str() {
        "bash" => vec![shell(call, "workdir")?],
        "read" | "lsp" => vec![file(call, "Read", call.required("filePath")?)],
        "write" | "edit" => vec![file(call, "Write", call.required("filePath")?)],
        "apply_patch" => patch(call, call.required("patchText")?),
        "glob" => vec![search(call, "path", call.optional("pattern")?)?],
        "grep" => vec![search(call, "path", call.optional("include")?)?],
        "webfetch" => vec![fetch(call, call.required("url")?)],
        _ => return Ok(None),
    }))
}

/// Gemini CLI has its model keep plans and memories in its own folder.
fn is_gemini_note(path: &str) -> bool {
    let path = links::resolve(path.as_ref());
    let notes = std::env::home_dir().map(|home| home.join(".gemini/tmp"));
    path.extension() == Some("md".as_ref()) && notes.is_some_and(|notes| path.starts_with(notes))
}

fn like(call: &Call, tool: &str, input: Value) -> Call {
    Call {
        cwd: call.cwd.clone(),
        tool: tool.into(),
        input: serde_json::from_value(input).unwrap_or_default(),
        ..Call::default()
    }
}

/// `folder` is the argument that says where the command runs.
fn shell(call: &Call, folder: &str) -> Result<Call> {
    let mut shell = like(call, "Bash", json!({"command": call.required("command")?}));
    shell.cwd.extend(call.optional(folder)?);
    Ok(shell)
}

fn file(call: &Call, tool: &str, path: &str) -> Call {
    like(call, tool, json!({"file_path": path}))
}

fn search(call: &Call, folder: &str, pattern: Option<&str>) -> Result<Call> {
    let input = json!({"path": call.optional(folder)?, "glob": pattern});
    Ok(like(call, "Grep", input))
}

fn fetch(call: &Call, url: &str) -> Call {
    like(call, "WebFetch", json!({"url": url}))
}

/// What the headers of OpenAI's patch format do to files.
fn patch(call: &Call, patch: &str) -> Vec<Call> {
    let headers = patch.lines().map(str::trim);
    let headers = headers.filter_map(|line| line.strip_prefix("*** ")?.split_once(':'));
    headers
        .filter_map(|(verb, path)| match verb {
            "Add File" | "Update File" | "Move to" => Some(file(call, "Write", path.trim())),
            "Delete File" => {
                let command = format!("rm -- {}", text::shell_word(path.trim()));
                Some(like(call, "Bash", json!({"command": command})))
            }
            _ => None,
        })
        .collect()
}
