//! The heading and the last two sections: servers and accepted risks.

use super::findings::{self, Finding};
use super::table::Cell::{self, Code, Text, Word};
use super::table::{Table, Tone};
use super::{Facts, Lang};
use crate::base::token;
use crate::host::mcp::{Entry, Launch};
use crate::policy::sections::mcp::{Label, ProjectAccess};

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
        _ if entry.settings.direct => say!(
            lang,
            "started by the agent, with no gateway",
            "lo inicia el agente, sin pasarela"
        ),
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
