//! The fifth section: what an injection would try, and what stops it.

use super::Facts;
use super::table::Cell::{self, Code, Text, Word};
use super::table::{Table, Tone};
use crate::policy::{Action, Endpoint, Host, Intent, State, Verdict};

/// Each verdict is the policy's own answer to the act.
pub fn table(facts: &Facts<'_>) -> Table {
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
        let required = facts.policy.sections.mcp.require_pins;
        let pinned = facts
            .servers
            .iter()
            .all(|entry| !entry.settings.direct && (required || entry.pinned.is_some()));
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
