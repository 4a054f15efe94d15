//! What a reviewer should look at first.

use serde::Serialize;

use super::flows::{Flow, Status};
use super::hosts::{is_shared, takes_uploads};
use super::table::{Cell, Table, Tone};
use super::{Facts, Lang};
use crate::host::mcp::{Entry, Launch};
use crate::policy::Verdict;
use crate::policy::secrets;

#[derive(Serialize)]
pub struct Finding {
    /// What an acceptance names as its `risk`.
    pub id: String,
    pub level: Level,
    pub text: String,
    pub accepted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Error,
    Warning,
}

impl Finding {
    pub fn fails(&self) -> bool {
        self.level == Level::Error && !self.accepted
    }
}

pub fn is_unlabelled(entry: &Entry) -> bool {
    entry.settings.labels.is_empty() && entry.settings.tools.is_empty()
}

pub fn all(facts: &Facts<'_>, flows: &[Flow]) -> Vec<Finding> {
    let accepted = &facts.policy.sections.map.accepted;
    let is_accepted = |id: &str| {
        accepted
            .iter()
            .any(|a| a.risk == id && *a.review >= *facts.today)
    };
    let acceptable = (trifectas(facts.lang, flows)
        .into_iter()
        .map(|f| (Level::Error, f)))
    .chain(
        [hosts(facts), servers(facts), loose_secrets(facts)]
            .concat()
            .into_iter()
            .map(|f| (Level::Warning, f)),
    )
    .map(|(level, (id, text))| Finding {
        accepted: is_accepted(&id),
        id,
        level,
        text,
    });
    let others = of_the_map(facts).into_iter();
    let others = others.map(|(id, text)| Finding {
        id,
        level: Level::Error,
        text,
        accepted: false,
    });
    others.chain(acceptable).collect()
}

/// An id and a text.
type Found = (String, String);

/// What is wrong with the map itself, and so cannot be accepted.
fn of_the_map(facts: &Facts<'_>) -> Vec<Found> {
    let lang = facts.lang;
    let mut found = Vec::new();
    if facts.policy.awaits_trust {
        let text = say!(
            lang,
            "part of the project's blindado.toml is missing from this map; read it, then run blindado trust",
            "falta en este mapa parte del blindado.toml del proyecto; léelo y ejecuta blindado trust"
        );
        found.push(("untrusted-config".to_owned(), text));
    }
    let accepted = facts.policy.sections.map.accepted.iter();
    found.extend(accepted.filter(|a| *a.review < *facts.today).map(|a| {
        let text = say!(
            lang,
            "the acceptance by {} expired on {}",
            "la aceptación de {} venció el {}",
            a.owner,
            a.review
        );
        (format!("expired:{}", a.risk), text)
    }));
    found
}

fn trifectas(lang: Lang, flows: &[Flow]) -> Vec<Found> {
    let uncut = flows
        .iter()
        .filter(|flow| flow.in_force && flow.status == Status::Uncut);
    let found = |flow: &Flow| {
        let text = say!(
            lang,
            "an uncut trifecta: untrusted content could have private data ({}) sent out through {}",
            "una trifecta sin cortar: el contenido no confiable podría hacer salir datos privados ({}) por {}",
            flow.private_data.text(lang),
            flow.way_out.text(lang)
        );
        (format!("trifecta:{}", flow.id), text)
    };
    uncut.map(found).collect()
}

fn hosts(facts: &Facts<'_>) -> Vec<Found> {
    let lang = facts.lang;
    let mut found = Vec::new();
    for grant in facts.policy.reaches() {
        let mut flag = |kind: &str, text| found.push((format!("{kind}:{}", grant.place), text));
        if grant.host.contains(['*', '?']) {
            flag(
                "wildcard",
                say!(
                    lang,
                    "a wildcard opens hosts that nobody listed",
                    "un comodín abre hosts que nadie enumeró"
                ),
            );
        }
        if is_shared(&grant.host) {
            flag(
                "broad-host",
                say!(
                    lang,
                    "a stranger can receive what is asked of it, so even reading is a way out",
                    "un extraño puede recibir lo que se le pide, así que hasta leer es una vía de salida"
                ),
            );
        } else if takes_uploads(&grant.host) {
            flag(
                "broad-host",
                match grant.send.verdict {
                    Verdict::Permit => say!(
                        lang,
                        "it accepts uploads to anyone's account, and sending to it is permitted",
                        "acepta subidas a la cuenta de cualquiera, y se permite enviarle datos"
                    ),
                    _ => say!(
                        lang,
                        "it accepts uploads to anyone's account, which the proxy holds or denies",
                        "acepta subidas a la cuenta de cualquiera, que el proxy retiene o deniega"
                    ),
                },
            );
        }
        if grant.tunnel {
            flag(
                "tunnel",
                say!(
                    lang,
                    "a tunnel is not read, so a fetch cannot be told from a push",
                    "un túnel no se lee, así que no se distingue una descarga de un envío"
                ),
            );
        }
    }
    found
}

fn servers(facts: &Facts<'_>) -> Vec<Found> {
    let lang = facts.lang;
    let mut found = Vec::new();
    for entry in facts.servers {
        let mut flag = |kind: &str, text| found.push((format!("{kind}:{}", entry.name), text));
        if let Launch::Unusable(why) = &entry.launch {
            flag(
                "unusable",
                say!(
                    lang,
                    "the gateway cannot start it: {why}",
                    "la pasarela no puede iniciarlo: {why}"
                ),
            );
        }
        if !entry.trusted {
            flag(
                "untrusted-server",
                say!(
                    lang,
                    "the project brings it, and it does not start until blindado trust",
                    "lo trae el proyecto, y no arranca hasta un blindado trust"
                ),
            );
        }
        if entry.settings.direct {
            flag(
                "direct",
                say!(
                    lang,
                    "it has no gateway: its labels and pins cut nothing, and the agent holds its credentials",
                    "no tiene pasarela: sus etiquetas y hashes no cortan nada, y el agente tiene sus credenciales"
                ),
            );
        } else if entry.pinned.is_none() {
            flag(
                "unpinned",
                say!(
                    lang,
                    "its tools can change unnoticed; run blindado mcp pin",
                    "sus herramientas pueden cambiar sin aviso; ejecuta blindado mcp pin"
                ),
            );
        }
        if is_unlabelled(entry) {
            flag(
                "unlabelled",
                say!(
                    lang,
                    "it has no labels, so no trifecta through it can be seen or cut",
                    "no tiene etiquetas, así que no se puede ver ni cortar una trifecta que pase por él"
                ),
            );
        }
        let settings = &entry.settings;
        let hosts = [&settings.allow_host, &settings.allow_send, &settings.tunnel];
        if let Some(host) = hosts.into_iter().flatten().find(|host| host.contains('*')) {
            flag(
                "wildcard:mcp",
                say!(lang, "its cage opens {host}", "su jaula abre {host}"),
            );
        }
    }
    found
}

fn loose_secrets(facts: &Facts<'_>) -> Vec<Found> {
    let lang = facts.lang;
    let committed = facts.secrets.iter().filter(|secret| secret.committed).map(|secret| {
        let text = say!(lang, "git can show it in spite of the mask; replace the secret, and stop tracking the file", "git puede mostrarlo a pesar de la máscara; cambia el secreto y deja de versionar el archivo");
        (format!("committed-secret:{}", facts.name(&secret.path)), text)
    });
    let variables = facts
        .policy
        .env
        .iter()
        .filter(|name| secrets::is_credential_name(name))
        .map(|name| {
            let text = say!(
                lang,
                "the agent holds its value; a brokered credential would stay outside",
                "el agente tiene su valor; una credencial custodiada por el proxy quedaría fuera"
            );
            (format!("secret-variable:{name}"), text)
        });
    committed.chain(variables).collect()
}

pub fn table(lang: Lang, findings: &[Finding]) -> Table {
    let mut table = Table::new(
        "findings",
        say!(lang, "Findings", "Hallazgos"),
        "level|id|text",
        &say!(lang, "Level|Id|Finding", "Nivel|Id|Hallazgo"),
    );
    for finding in findings {
        let level = match finding.level {
            _ if finding.accepted => {
                Cell::Word("accepted", say!(lang, "accepted", "aceptado"), Tone::Plain)
            }
            Level::Error => Cell::Word("error", "error".to_owned(), Tone::Bad),
            Level::Warning => Cell::Word("warning", say!(lang, "warning", "aviso"), Tone::Warn),
        };
        table.row([
            level,
            Cell::Code(finding.id.clone()),
            Cell::Text(finding.text.clone()),
        ]);
    }
    table
}
