//! `blindado check`: asks the policy about one action, or runs the policy's tests.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context as _, Result, bail};
use serde_json::json;

use super::context::Context;
use crate::base::text::{self, printable};
use crate::host::audit::inert_json;
use crate::host::config::{Flags, OnDisk};
use crate::host::toolchains;
use crate::policy::{Decision, Policy, Question, State, Verdict};

const MAX_STDIN: u64 = 8 << 20;

/// Ask the policy about an action, a path or a host, or run its tests
#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 permit, 1 deny, 3 hold, 2 error. Tests exit 1 if one fails.

Examples:
  blindado check .env                      explain a path
  blindado check registry.example.com      explain a host
  blindado check --action shell.exec --resource 'git push --force'
  blindado check --action network.request --resource https://api.example.com/v1 --method POST --json
  blindado check --action mcp.call --resource forge/create_issue --arguments '{\"repo\": \"app\"}'
  blindado check --policy team.policy      run the tests in a policy
  blindado check --rules                   list the rules in force"
)]
pub struct Args {
    /// A path, a host or a URL to explain
    #[arg(value_name = "PATH|HOST", conflicts_with_all = ["action", "resource", "rules"])]
    subject: Option<String>,
    /// fs.read, fs.write, fs.delete, shell.exec, network.request or mcp.call
    #[arg(long, alias = "tool")]
    action: Option<String>,
    /// A path, a command, a URL, or SERVER/TOOL; - reads it from standard input
    #[arg(long, requires = "action", allow_hyphen_values = true)]
    resource: Option<String>,
    /// The method of a network request [default: GET]
    #[arg(long, requires = "action")]
    method: Option<String>,
    /// The MCP server of a tool call
    #[arg(long, value_name = "NAME", requires = "action")]
    server: Option<String>,
    /// The arguments of a tool call
    #[arg(long, value_name = "JSON", requires = "action")]
    arguments: Option<String>,
    /// Answer for this agent, with its model and login hosts
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Answer as if a secret had been read
    #[arg(long)]
    touched_secret: bool,
    /// Answer as if a source of untrusted content had been read
    #[arg(long)]
    untrusted_content: bool,
    /// Answer as if a source of private data had been read
    #[arg(long)]
    private_data: bool,
    /// Answer as if nobody were there to ask: a hold is a denial
    #[arg(long)]
    negar: bool,
    /// List the rules in force, with what enforces each and where it comes from
    #[arg(long, conflicts_with = "action")]
    rules: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Policy")]
    flags: Flags,
}

pub fn run(args: Args) -> Result<u8> {
    let context = Context::here()?;
    let policy = context.policy(&args.flags, args.agent.as_deref())?;
    policy.warnings.iter().for_each(text::say);
    match (&args.action, &args.subject) {
        (Some(action), _) => ask(&args, &policy, &context, action),
        (_, Some(subject)) => explain(&args, &policy, &context, subject),
        _ if args.rules => list_rules(&args, &policy),
        _ => run_tests(&args, &policy, &context),
    }
}

fn ask(args: &Args, policy: &Policy, here: &Context, action: &str) -> Result<u8> {
    let resource = match args.resource.as_deref() {
        Some("-") => read_stdin()?,
        resource => resource.unwrap_or_default().to_owned(),
    };
    let arguments = args.arguments.as_deref().map(serde_json::from_str);
    let arguments = arguments.transpose().context("--arguments is not JSON")?;
    let question = Question {
        action,
        resource: &resource,
        method: args.method.as_deref(),
        server: args.server.as_deref(),
        arguments: arguments.as_ref(),
    };
    answer(args, policy, here, &question)
}

fn read_stdin() -> Result<String> {
    let text = io::read_to_string(io::Read::take(io::stdin(), MAX_STDIN + 1));
    match text.context("cannot read the resource from standard input")? {
        text if text.len() as u64 > MAX_STDIN => {
            bail!("the resource is larger than {MAX_STDIN} bytes")
        }
        text => Ok(text.trim_end_matches(['\r', '\n']).to_owned()),
    }
}

/// Answers for reading and for writing, and exits as for reading.
fn explain(args: &Args, policy: &Policy, here: &Context, subject: &str) -> Result<u8> {
    let is_host = subject.contains("://")
        || (!here.cwd.join(subject).exists()
            && (subject.contains(['.', ':']) || subject == "localhost")
            && !subject.starts_with(['.', '~'])
            && !subject.contains('/'));
    let [reading, writing] = match is_host {
        true => [
            ("network.request", Some("GET")),
            ("network.request", Some("POST")),
        ],
        false => [("fs.read", None), ("fs.write", None)],
    }
    .map(|(action, method)| Question {
        action,
        method,
        resource: subject,
        ..Question::default()
    });
    let status = answer(args, policy, here, &reading)?;
    answer(args, policy, here, &writing)?;
    Ok(status)
}

fn answer(args: &Args, policy: &Policy, here: &Context, question: &Question<'_>) -> Result<u8> {
    let state = State {
        touched_secret: args.touched_secret,
        untrusted_content: args.untrusted_content,
        private_data: args.private_data,
    };
    let mut decision = policy.answer(question, &here.cwd, &state)?;
    let is_file = matches!(question.action, "fs.read" | "fs.write");
    let is_ruled = decision.rule.is_some();
    if is_file && !is_ruled && !policy.is_complete() && !policy.shows(decision.resource.as_ref()) {
        let writes = question.action == "fs.write";
        toolchains::explain(&here.dirs.home, policy, writes, &mut decision)?;
    }
    if args.negar && decision.verdict == Verdict::Hold {
        decision.verdict = Verdict::Deny;
    }
    let mut out = io::stdout().lock();
    if args.json {
        let mut object = serde_json::to_value(&decision)?;
        object["action"] = json!(question.action);
        writeln!(out, "{}", inert_json(&object)?)?;
    } else {
        let resource = printable(&decision.resource);
        writeln!(
            out,
            "{:<6} {} {resource}",
            decision.verdict,
            printable(question.action)
        )?;
        tell(&mut out, &decision)?;
        let file = Path::new(&decision.resource);
        let hidden =
            question.action.starts_with('f') && !policy.shows(file) && !policy.is_temporary(file);
        if hidden && is_ruled && decision.verdict != Verdict::Deny {
            writeln!(
                out,
                "  note       a cage does not show it; --allow-read or --allow-write would"
            )?;
        }
    }
    Ok(match decision.verdict {
        Verdict::Permit => 0,
        Verdict::Deny => 1,
        Verdict::Hold => 3,
    })
}

fn tell(out: &mut impl Write, decision: &Decision) -> io::Result<()> {
    let rule = match (&decision.rule, &decision.source) {
        (Some(rule), Some(source)) if rule != source => format!("{rule}, from {source}"),
        (Some(rule), _) => rule.clone(),
        (None, _) => "none matches".to_owned(),
    };
    let approvers = (!decision.approvers.is_empty()).then(|| decision.approvers.join(", "));
    for (label, value) in [
        ("reason", Some(&decision.reason)),
        ("rule", Some(&rule)),
        ("approvers", approvers.as_ref()),
        ("remedy", decision.remediation.as_ref()),
    ] {
        if let Some(value) = value {
            writeln!(out, "  {label:<10} {}", printable(value))?;
        }
    }
    Ok(())
}

fn list_rules(args: &Args, policy: &Policy) -> Result<u8> {
    let lines = match args.json {
        true => vec![inert_json(&policy.to_json())?],
        false => policy
            .describe()
            .iter()
            .map(|line| printable(line))
            .collect(),
    };
    writeln!(io::stdout(), "{}", lines.join("\n"))?;
    Ok(0)
}

fn run_tests(args: &Args, policy: &Policy, context: &Context) -> Result<u8> {
    if policy.tests.is_empty() {
        bail!(
            "the policy is valid and has no tests; to ask it something, give a path, a host, or --action and --resource"
        );
    }
    let mut out = io::stdout().lock();
    let mut failed = 0;
    for test in &policy.tests {
        let decision = match &test.agent {
            Some(agent) => context
                .policy(&args.flags, Some(agent))?
                .answer_test(test)?,
            None => policy.answer_test(test)?,
        };
        let passed = test.expect == Some(decision.verdict);
        failed += usize::from(!passed);
        let (name, source) = (printable(&test.name), printable(&test.source));
        if args.json {
            let result = json!({
                "test": test.name, "source": test.source, "passed": passed,
                "expect": test.expect, "decision": decision,
            });
            writeln!(out, "{}", inert_json(&result)?)?;
        } else if let (false, Some(expected)) = (passed, test.expect) {
            writeln!(
                out,
                "FAIL {name} ({source}): expected {expected}, got {}",
                decision.verdict
            )?;
            tell(&mut out, &decision)?;
        } else {
            writeln!(out, "ok   {name}")?;
        }
    }
    if !args.json {
        writeln!(
            out,
            "{} passed, {failed} failed",
            policy.tests.len() - failed
        )?;
    }
    Ok(u8::from(failed > 0))
}
