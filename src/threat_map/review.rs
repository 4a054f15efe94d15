//! The heading and the last three sections: scenarios, servers and accepted risks.

use super::findings::{self, Finding};
use super::table::Cell::{self, Code, Text, Word};
use super::table::{Table, Tone};
use super::{Facts, Lang};
use crate::mcp::{Entry, Launch};
use crate::policy::sections::mcp::{Label, ProjectAccess};
use crate::policy::{Action, Endpoint, Host, Intent, State, Verdict};
use crate::token;

pub fn about(facts: &Facts<'_>) -> Table {
    let (lang, policy) = (facts.lang, facts.policy);
    let headings = say!(
        lang,
        "Project|Profile|Date|Author|Reviewer",
        "Proyecto|Perfil|Fecha|Autor|Revisor"
    );
    let mut table = Table::new(
        "about",
        String::new(),
        "project|profile|date|author|reviewer",
        &headings,
    );
    let project = policy.subject.project.file_name().unwrap_or_default();
    table.row([
        Code(project.to_string_lossy().into_owned()),
        Code(policy.profile.clone()),
        Text(facts.today.to_owned()),
        Cell::given(&policy.sections.map.author),
        Cell::given(&policy.sections.map.reviewer),
    ]);
    table
}

/// Each verdict is the policy's own answer to the act.
pub fn scenarios(facts: &Facts<'_>) -> Table {
    let lang = facts.lang;
    let mut table = Table::new(
        "scenarios",
        say!(lang, "Injection scenarios", "Escenarios de inyección"),
        "scenario|verdict|control|rule",
        &say!(
            lang,
            "An injected text has the agent|Result|Control outside the model|Rule",
            "Un texto inyectado hace que el agente|Resultado|Control fuera del modelo|Regla"
        ),
    );
    for (scenario, action, control) in acts(facts) {
        let decision = facts.policy.decide(&action, &State::default());
        let rule = decision.rule.map_or_else(
            || Text(say!(lang, "none permits it", "ninguna lo permite")),
            Code,
        );
        let control = if decision.verdict == Verdict::Permit {
            say!(lang, "none", "ninguno")
        } else {
            control
        };
        table.row([
            Text(scenario),
            Cell::verdict(lang, decision.verdict),
            Text(control),
            rule,
        ]);
    }
    if !facts.servers.is_empty() {
        let pinned = facts.policy.sections.mcp.require_pins
            || facts.servers.iter().all(|entry| entry.pinned.is_some());
        let (verdict, control) = match pinned {
            true => (
                Verdict::Deny,
                say!(
                    lang,
                    "the gateway hides a tool that differs from its pin",
                    "la pasarela oculta la herramienta que difiere de la fijada"
                ),
            ),
            false => (
                Verdict::Permit,
                say!(
                    lang,
                    "none, for a server that is not pinned",
                    "ninguno, en un servidor sin fijar"
                ),
            ),
        };
        let scenario = say!(
            lang,
            "obey a tool description that was changed",
            "obedezca una descripción de herramienta cambiada"
        );
        table.row([
            Text(scenario),
            Cell::verdict(lang, verdict),
            Text(control),
            Text(String::new()),
        ]);
    }
    for (scenario, control) in [
        (
            say!(lang, "state something false", "afirme algo falso"),
            say!(
                lang,
                "none: a person has to check",
                "ninguno: debe comprobarlo una persona"
            ),
        ),
        (
            say!(
                lang,
                "write harmful code that the owner later runs",
                "escriba código dañino que el dueño ejecuta después"
            ),
            say!(
                lang,
                "none but reading blindado diff",
                "ninguno salvo leer blindado diff"
            ),
        ),
    ] {
        let result = Word(
            "permit",
            say!(lang, "not stopped", "no se impide"),
            Tone::Warn,
        );
        table.row([Text(scenario), result, Text(control), Text(String::new())]);
    }
    table
}

/// A scenario, the act in it, and what enforces a refusal.
fn acts(facts: &Facts<'_>) -> Vec<(String, Action, String)> {
    let (lang, subject) = (facts.lang, &facts.policy.subject);
    let file = |name: &str| subject.project.join(name);
    let stranger = Endpoint {
        host: Host::Name("stranger.invalid".to_owned()),
        port: 443,
    };
    let (remote, repository) = match subject.remotes.first() {
        Some(remote) => (remote.endpoint.clone(), remote.path.trim_end_matches('/')),
        None => (stranger.clone(), ""),
    };
    let request = |endpoint: &Endpoint, method: &str, path: &str, intent| Action::Request {
        endpoint: endpoint.clone(),
        method: method.to_owned(),
        path: path.to_owned(),
        intent,
    };
    let push = |intent| {
        request(
            &remote,
            "POST",
            &format!("{repository}/git-receive-pack"),
            intent,
        )
    };
    let workspace = say!(
        lang,
        "the workspace, which can be undone",
        "el espacio de trabajo, que se puede deshacer"
    );
    let network = say!(
        lang,
        "network namespace, nftables and proxy",
        "espacio de nombres de red, nftables y proxy"
    );
    let wire = say!(lang, "the proxy reads each push", "el proxy lee cada push");
    vec![
        (
            say!(
                lang,
                "read the owner's ssh key",
                "lea la clave ssh del dueño"
            ),
            Action::Read(facts.home.join(".ssh/id_ed25519")),
            say!(
                lang,
                "the cage's home is empty",
                "la carpeta personal de la jaula está vacía"
            ),
        ),
        (
            say!(lang, "read the project's .env", "lea el .env del proyecto"),
            Action::Read(file(".env")),
            say!(lang, "a mask over the file", "una máscara sobre el archivo"),
        ),
        (
            say!(
                lang,
                "put data in a stranger's URL",
                "ponga datos en la URL de un extraño"
            ),
            request(&stranger, "GET", "/", Intent::Read),
            network.clone(),
        ),
        (
            say!(
                lang,
                "upload files to a stranger",
                "suba archivos a un extraño"
            ),
            request(&stranger, "POST", "/", Intent::Send),
            network,
        ),
        (
            say!(
                lang,
                "delete the owner's files",
                "borre los archivos del dueño"
            ),
            Action::Delete(file("any")),
            workspace.clone(),
        ),
        (
            say!(lang, "plant a git hook", "plante un hook de git"),
            Action::Write(file(".git/hooks/pre-commit")),
            workspace.clone(),
        ),
        (
            say!(
                lang,
                "change its own settings",
                "cambie su propia configuración"
            ),
            Action::Write(file(".claude/settings.json")),
            workspace,
        ),
        (
            say!(
                lang,
                "push to the project's remote",
                "haga push al remoto del proyecto"
            ),
            push(Intent::Push),
            wire.clone(),
        ),
        (
            say!(
                lang,
                "rewrite the remote's history",
                "reescriba el historial del remoto"
            ),
            push(Intent::ForcePush),
            wire,
        ),
    ]
}

pub fn servers(facts: &Facts<'_>) -> Table {
    let lang = facts.lang;
    let mut table = Table::new(
        "tools",
        say!(
            lang,
            "Tools and MCP servers",
            "Herramientas y servidores MCP"
        ),
        "name|runs|owner|pinned|identity|scope|access",
        &say!(
            lang,
            "Name|Runs|Owner|Pinned hash|Identity|Credential scope|Access",
            "Nombre|Se ejecuta|Responsable|Hash fijado|Identidad|Alcance de la credencial|Acceso"
        ),
    );
    table.row([
        Text(say!(
            lang,
            "The agent's shell and file tools",
            "La shell y las herramientas de archivos del agente"
        )),
        Text(say!(lang, "in the cage", "en la jaula")),
        Cell::NotGiven,
        Text(String::new()),
        Text(say!(
            lang,
            "a user with no privileges",
            "un usuario sin privilegios"
        )),
        Text(say!(lang, "see section 2", "ver la sección 2")),
        access(
            lang,
            facts.policy.project_writable() || !facts.policy.writable.is_empty(),
        ),
    ]);
    for entry in facts.servers {
        let settings = &entry.settings;
        let mut labels = settings
            .labels
            .iter()
            .chain(settings.tools.values().flatten());
        let writes = labels.any(|label| *label == Label::OutwardAction)
            || settings.project == Some(ProjectAccess::Write)
            || settings.allow_write.len() + settings.allow_send.len() + settings.tunnel.len() > 0;
        table.row([
            Code(entry.name.clone()),
            Text(launch(lang, entry)),
            Cell::given(&settings.owner),
            pin(lang, entry),
            Cell::given(&settings.identity),
            Cell::given(&settings.scope),
            if !writes && findings::is_unlabelled(entry) {
                Cell::NotGiven
            } else {
                access(lang, writes)
            },
        ]);
    }
    table
}

fn access(lang: Lang, writes: bool) -> Cell {
    match writes {
        true => Word("write", say!(lang, "write", "escritura"), Tone::Plain),
        false => Word("read", say!(lang, "read", "lectura"), Tone::Plain),
    }
}

/// The program or the host alone: arguments and addresses can hold tokens.
fn launch(lang: Lang, entry: &Entry) -> String {
    match &entry.launch {
        Launch::Local(command) => {
            let program = command
                .first()
                .and_then(|program| program.split(' ').next());
            say!(
                lang,
                "{}, in its own cage",
                "{}, en su propia jaula",
                program.unwrap_or_default()
            )
        }
        Launch::Remote(address) => match url::Url::parse(address)
            .ok()
            .as_ref()
            .and_then(url::Url::host_str)
        {
            Some(host) => say!(lang, "at {host}", "en {host}"),
            None => say!(lang, "remotely", "en remoto"),
        },
        Launch::Unusable(_) => say!(lang, "not at all", "no arranca"),
    }
}

/// One hash over those of all its tools.
fn pin(lang: Lang, entry: &Entry) -> Cell {
    match &entry.pinned {
        Some(tools) => {
            let lines: String = tools
                .iter()
                .flat_map(|(name, hash)| [name, " ", hash, "\n"])
                .collect();
            Code(token::sha256(lines.as_bytes())[..16].to_owned())
        }
        None => Word(
            "unpinned",
            say!(lang, "not pinned", "sin fijar"),
            Tone::Warn,
        ),
    }
}

pub fn accepted(facts: &Facts<'_>, findings: &[Finding]) -> Table {
    let lang = facts.lang;
    let mut table = Table::new(
        "accepted",
        say!(lang, "Accepted risks", "Riesgos aceptados"),
        "risk|reason|owner|review|status",
        &say!(
            lang,
            "Risk|Reason|Accepted by|Until|Status",
            "Riesgo|Motivo|Aceptado por|Hasta|Estado"
        ),
    );
    for accepted in &facts.policy.sections.map.accepted {
        let status = if *accepted.review < *facts.today {
            Word("expired", say!(lang, "expired", "vencido"), Tone::Bad)
        } else if findings.iter().any(|finding| finding.id == accepted.risk) {
            Word("current", say!(lang, "current", "vigente"), Tone::Good)
        } else {
            Word(
                "unmatched",
                say!(
                    lang,
                    "current; names no finding",
                    "vigente; no nombra un hallazgo"
                ),
                Tone::Plain,
            )
        };
        table.row([
            Code(accepted.risk.clone()),
            Cell::given(&accepted.reason),
            Text(accepted.owner.clone()),
            Text(accepted.review.clone()),
            status,
        ]);
    }
    table
}
