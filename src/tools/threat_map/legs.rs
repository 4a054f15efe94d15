//! Working out the flows of each profile and server from the policy.

use super::findings::is_unlabelled;
use super::flows::{Flow, Part};
use super::hosts::is_shared;
use super::{Facts, Labelled, Lang};
use crate::policy::secrets;
use crate::policy::sections::mcp::Label;
use crate::policy::{Action, Decision, Policy, Reach, State, Verdict};

pub fn all(facts: &Facts<'_>) -> Vec<Flow> {
    let mut flows = vec![of_profile(facts, facts.policy)];
    let mut names: Vec<_> = facts.servers.iter().map(|entry| &entry.name).collect();
    names.extend(facts.policy.sections.mcp.servers.keys());
    names.sort();
    names.dedup();
    flows.extend(names.iter().map(|name| of_servers(facts, Some(name))));
    // What one server brings in, another can send out.
    flows.extend((names.len() > 1).then(|| of_servers(facts, None)));
    flows.extend(facts.others.iter().map(|other| Flow {
        in_force: false,
        ..of_profile(facts, other)
    }));
    flows
}

fn of_profile(facts: &Facts<'_>, policy: &Policy) -> Flow {
    let lang = facts.lang;
    let grants = policy.reaches();
    let mut untrusted = vec![(
        say!(
            lang,
            "the project and its dependencies",
            "el proyecto y sus dependencias"
        ),
        None,
    )];
    let readable = grants.iter().filter(|grant| grant.read != Verdict::Deny);
    untrusted.extend(readable.map(|grant| (grant.place.clone(), None)));
    untrusted.extend(tools(facts, Label::UntrustedContent, None).map(|tool| (tool.name(), None)));

    let mut private = loose_secrets(facts, policy);
    let secrets_loose = !private.is_empty();
    private.extend(private_data(facts, policy));

    let only_model = say!(
        lang,
        "the proxy opens only the model's own routes",
        "el proxy solo abre las rutas propias del modelo"
    );
    let mut out = vec![(
        say!(lang, "the model's API", "la API del modelo"),
        Some(only_model),
    )];
    out.extend(
        grants
            .iter()
            .map(|grant| (grant.place.clone(), cut_of(lang, grant, secrets_loose))),
    );
    out.extend(tools(facts, Label::OutwardAction, None).map(|tool| {
        let decision = outward_decision(facts, policy, tool);
        (tool.name(), control(lang, &decision))
    }));
    let name = say!(lang, "Profile {}", "Perfil {}", policy.profile);
    let id = format!("profile:{}", policy.profile);
    let mut flow = Flow::new(id, name, [untrusted, private, out]);
    if facts.servers.iter().any(is_unlabelled) {
        flow.doubt();
    }
    flow
}

/// Secrets that the agent can read with no consequence for its network.
fn loose_secrets(facts: &Facts<'_>, policy: &Policy) -> Vec<Part> {
    let lang = facts.lang;
    let variables = policy
        .env
        .iter()
        .filter(|name| secrets::is_credential_name(name));
    let committed = facts.secrets.iter().filter(|secret| secret.committed);
    let committed = committed.map(|secret| {
        say!(
            lang,
            "{} in git's history",
            "{} en el historial de git",
            facts.name(&secret.path)
        )
    });
    let loose = variables.map(|name| format!("${name}")).chain(committed);
    loose.map(|part| (part, None)).collect()
}

fn private_data(facts: &Facts<'_>, policy: &Policy) -> Vec<Part> {
    let lang = facts.lang;
    let mut parts = Vec::new();
    if !policy.sections.map.public_project {
        parts.push((
            say!(lang, "the project's files", "los archivos del proyecto"),
            None,
        ));
    }
    let closes = say!(
        lang,
        "opening a secret closes the network",
        "abrir un secreto cierra la red"
    );
    for path in policy.readable.iter().chain(&policy.writable) {
        parts.extend((!policy.allowed_secrets.contains(path)).then(|| (facts.name(path), None)));
    }
    parts.extend(
        policy
            .allowed_secrets
            .iter()
            .map(|path| (facts.name(path), Some(closes.clone()))),
    );
    parts.extend(
        policy
            .host_ports
            .iter()
            .map(|port| (format!("localhost:{port}"), None)),
    );
    for host in policy
        .sections
        .network
        .credentials
        .iter()
        .flat_map(|c| &c.hosts)
    {
        parts.push((
            say!(
                lang,
                "the owner's account at {host}",
                "la cuenta del dueño en {host}"
            ),
            None,
        ));
    }
    parts.extend(tools(facts, Label::PrivateData, None).map(|tool| (tool.name(), None)));
    let hidden = say!(lang, "the cage hides them", "la jaula los oculta");
    parts.push((
        say!(lang, "the owner's secrets", "los secretos del dueño"),
        Some(hidden),
    ));
    parts
}

/// Any request can carry data in its address. Reading is a narrow enough way out for ordinary data
/// if the owner chose who receives the address, and never for a secret, which fits in one.
fn cut_of(lang: Lang, grant: &Reach, secrets_loose: bool) -> Option<String> {
    let reading_leaks = grant.read == Verdict::Permit && (secrets_loose || is_shared(&grant.host));
    match grant.send.verdict {
        _ if reading_leaks => None,
        Verdict::Deny if grant.read == Verdict::Hold => Some(say!(
            lang,
            "each request needs a yes",
            "cada petición requiere un sí"
        )),
        Verdict::Deny => Some(say!(
            lang,
            "the proxy lets named hosts only be read",
            "el proxy solo deja leer de los hosts indicados"
        )),
        _ => control(lang, &grant.send),
    }
}

fn control(lang: Lang, decision: &Decision) -> Option<String> {
    match (decision.verdict, &decision.rule) {
        (Verdict::Permit, _) => None,
        (_, None) => Some(say!(lang, "no rule permits it", "ninguna regla lo permite")),
        (Verdict::Hold, Some(rule)) => Some(say!(
            lang,
            "the rule {rule} holds it for a yes",
            "la regla {rule} lo retiene hasta un sí"
        )),
        (Verdict::Deny, Some(rule)) => Some(say!(
            lang,
            "the rule {rule} denies it",
            "la regla {rule} lo deniega"
        )),
    }
}

fn tools<'a>(
    facts: &'a Facts<'_>,
    label: Label,
    server: Option<&'a str>,
) -> impl Iterator<Item = Labelled<'a>> {
    let labelled = facts.labelled(label).into_iter();
    labelled.filter(move |tool| server.is_none_or(|name| name == tool.server))
}

/// What a call of an outward tool gets at best, once the other two legs have met. A pinned server
/// has no tools but those that were pinned.
pub fn outward_decision(facts: &Facts<'_>, policy: &Policy, tool: Labelled<'_>) -> Decision {
    let met = State {
        untrusted_content: true,
        private_data: true,
        touched_secret: false,
    };
    let ask = |name: String| {
        let (server, arguments) = (tool.server.to_owned(), serde_json::json!({}));
        policy.decide(
            &Action::Tool {
                server,
                tool: name,
                arguments,
            },
            &met,
        )
    };
    let entry = facts.servers.iter().find(|entry| entry.name == tool.server);
    let pinned = entry.iter().flat_map(|entry| entry.pinned.iter().flatten());
    let named = pinned.filter(|(name, _)| crate::policy::names_match(tool.tool, name));
    let mildest = named
        .map(|(name, _)| ask(name.clone()))
        .min_by_key(|d| d.verdict);
    let decision = mildest.unwrap_or_else(|| ask(tool.tool.replace('*', "any")));
    // With no gateway in between, nothing but the hook would ask the policy.
    match facts.policy.sections.mcp.servers[tool.server].direct {
        true => Decision {
            verdict: Verdict::Permit,
            ..decision
        },
        false => decision,
    }
}

/// Of one server, or of all together.
fn of_servers(facts: &Facts<'_>, server: Option<&str>) -> Flow {
    let lang = facts.lang;
    let sources = |label| {
        tools(facts, label, server)
            .map(|tool| (tool.name(), None))
            .collect()
    };
    // What a server with no gateway returns is not seen, so the rule cannot know that the legs met.
    let unseen = [Label::UntrustedContent, Label::PrivateData]
        .into_iter()
        .any(|label| {
            tools(facts, label, server)
                .any(|tool| facts.policy.sections.mcp.servers[tool.server].direct)
        });
    let out = tools(facts, Label::OutwardAction, server).map(|tool| {
        (
            tool.name(),
            control(lang, &outward_decision(facts, facts.policy, tool)).filter(|_| !unseen),
        )
    });
    let legs = [
        sources(Label::UntrustedContent),
        sources(Label::PrivateData),
        out.collect(),
    ];
    let (id, name) = match server {
        Some(name) => (
            format!("mcp:{name}"),
            say!(lang, "MCP server {name}", "Servidor MCP {name}"),
        ),
        None => (
            "mcp".to_owned(),
            say!(
                lang,
                "All MCP servers together",
                "Todos los servidores MCP juntos"
            ),
        ),
    };
    let mut flow = Flow::new(id, name, legs);
    let mut concerned = facts
        .servers
        .iter()
        .filter(|entry| server.is_none_or(|name| name == entry.name));
    if concerned.any(is_unlabelled) {
        flow.doubt();
    }
    flow
}
