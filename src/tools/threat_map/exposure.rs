//! The first three sections: what comes in, what is at stake, and what can go out.

use super::table::Cell::{self, Code, Text};
use super::table::Table;
use super::{Facts, legs};
use crate::policy::sections::mcp::Label;
use crate::policy::{Action, State, Verdict};

pub fn inputs(facts: &Facts<'_>) -> Table {
    let (lang, policy) = (facts.lang, facts.policy);
    let mut table = Table::new(
        "inputs",
        say!(lang, "Untrusted inputs", "Entradas no confiables"),
        "input|writers|source",
        &say!(
            lang,
            "Input|Who can write it|Opened by",
            "Entrada|Quién puede escribirla|Abierta por"
        ),
    );
    table.row([
        Text(say!(
            lang,
            "The project's files and dependencies",
            "Los archivos y las dependencias del proyecto"
        )),
        Text(say!(
            lang,
            "its contributors, and the authors of its dependencies",
            "sus colaboradores y los autores de sus dependencias"
        )),
        Code(policy.profile.clone()),
    ]);
    for grant in policy
        .reaches()
        .into_iter()
        .filter(|grant| grant.read != Verdict::Deny)
    {
        let writers = say!(
            lang,
            "whoever can publish there",
            "quien pueda publicar allí"
        );
        table.row([
            Code(grant.place),
            Text(writers),
            Code(facts.name(grant.source.as_ref())),
        ]);
    }
    let folders = [
        ("allow_read", &policy.readable),
        ("allow_write", &policy.writable),
    ];
    for (key, paths) in folders {
        for path in paths
            .iter()
            .filter(|path| !policy.allowed_secrets.contains(path))
        {
            table.row([Code(facts.name(path)), Cell::NotGiven, Code(key.to_owned())]);
        }
    }
    for port in &policy.publish {
        let writers = say!(
            lang,
            "any program or web page on this machine",
            "cualquier programa o página web de esta máquina"
        );
        table.row([
            Code(format!("localhost:{port}")),
            Text(writers),
            Code("publish".to_owned()),
        ]);
    }
    for tool in facts.labelled(Label::UntrustedContent) {
        table.row([
            Code(tool.name()),
            Cell::NotGiven,
            Code(format!("mcp.servers.{}", tool.server)),
        ]);
    }
    table
}

pub fn data(facts: &Facts<'_>) -> Table {
    let (lang, policy) = (facts.lang, facts.policy);
    let mut table = Table::new(
        "data",
        say!(lang, "Sensitive data", "Datos sensibles"),
        "data|type|read_by",
        &say!(lang, "Data|Type|What reads it", "Dato|Tipo|Qué lo lee"),
    );
    let agent = say!(
        lang,
        "the agent, and its model's provider",
        "el agente y el proveedor de su modelo"
    );
    let nothing = say!(lang, "nothing in the cage", "nada dentro de la jaula");
    let secret_file = say!(lang, "secret file", "archivo secreto");
    let mut row = |data, kind: &str, reader: &str| {
        table.row([data, Text(kind.to_owned()), Text(reader.to_owned())])
    };

    let kind = match policy.sections.map.public_project {
        true => say!(lang, "declared public", "declarados públicos"),
        false => say!(lang, "taken to be private", "se suponen privados"),
    };
    row(
        Text(say!(
            lang,
            "The project's files",
            "Los archivos del proyecto"
        )),
        &kind,
        &agent,
    );
    let home = say!(
        lang,
        "The owner's home and environment",
        "La carpeta personal y el entorno del dueño"
    );
    row(
        Text(home),
        &say!(lang, "keys and tokens", "claves y tokens"),
        &nothing,
    );
    let through_git = say!(
        lang,
        "the agent, through git's history",
        "el agente, por el historial de git"
    );
    for secret in facts.secrets {
        if secret.committed || !policy.allowed_secrets.contains(&secret.path) {
            let reader = if secret.committed {
                &through_git
            } else {
                &nothing
            };
            row(Code(facts.name(&secret.path)), &secret_file, reader);
        }
    }
    let closes = say!(
        lang,
        "the agent; opening it closes the network",
        "el agente; abrirlo cierra la red"
    );
    for path in &policy.allowed_secrets {
        row(Code(facts.name(path)), &secret_file, &closes);
    }
    for name in &policy.env {
        row(
            Code(format!("${name}")),
            &say!(lang, "environment variable", "variable de entorno"),
            &agent,
        );
    }
    let proxy = say!(
        lang,
        "the proxy alone; the agent has a placeholder",
        "solo el proxy; el agente tiene un sustituto"
    );
    for credential in &policy.sections.network.credentials {
        row(
            Code(credential.hosts.join(", ")),
            &say!(lang, "brokered credential", "credencial custodiada"),
            &proxy,
        );
    }
    for entry in facts.servers {
        let server = say!(lang, "the MCP server {}", "el servidor MCP {}", entry.name);
        let server = if entry.settings.direct {
            &agent
        } else {
            &server
        };
        for name in entry
            .settings
            .env
            .keys()
            .chain(entry.settings.headers.keys())
        {
            row(
                Code(name.clone()),
                &say!(
                    lang,
                    "server's variable or header",
                    "variable o cabecera del servidor"
                ),
                server,
            );
        }
    }
    for tool in facts.labelled(Label::PrivateData) {
        row(
            Code(tool.name()),
            &say!(lang, "labelled private", "etiquetado como privado"),
            &agent,
        );
    }
    table
}

pub fn actions(facts: &Facts<'_>) -> Table {
    let (lang, policy) = (facts.lang, facts.policy);
    let mut table = Table::new(
        "actions",
        say!(
            lang,
            "Outward and state-changing actions",
            "Acciones hacia fuera o que cambian estado"
        ),
        "action|reach|reversible|verdict",
        &say!(
            lang,
            "Action|Reach|Reversible|Policy",
            "Acción|Alcance|Reversible|Política"
        ),
    );
    let mut row = |action: String, reach: Cell, reversible: Option<bool>, verdict| {
        let reversible = reversible.map_or(Cell::NotGiven, |yes| Cell::yes(lang, yes));
        table.row([
            Text(action),
            reach,
            reversible,
            Cell::verdict(lang, verdict),
        ]);
    };
    let file = policy.subject.project.join("any");
    for (name, action) in [
        (
            say!(lang, "Edit files", "Editar archivos"),
            Action::Write(file.clone()),
        ),
        (
            say!(lang, "Delete files", "Borrar archivos"),
            Action::Delete(file),
        ),
    ] {
        let verdict = policy.decide(&action, &State::default()).verdict;
        row(
            name,
            Text(say!(lang, "the project", "el proyecto")),
            Some(true),
            verdict,
        );
    }
    for path in &policy.writable {
        let action = say!(lang, "Edit and delete files", "Editar y borrar archivos");
        row(action, Code(facts.name(path)), Some(false), Verdict::Permit);
    }
    let hosts: Vec<_> = policy
        .subject
        .agent_hosts
        .iter()
        .map(|a| a.endpoint.host.to_string())
        .collect();
    let model = match hosts.is_empty() {
        true => Text(say!(
            lang,
            "the model's provider",
            "el proveedor del modelo"
        )),
        false => Code(hosts.join(", ")),
    };
    row(
        say!(
            lang,
            "Show the model what was read",
            "Mostrar al modelo lo leído"
        ),
        model,
        Some(false),
        Verdict::Permit,
    );
    for grant in policy.reaches() {
        let reach = Code(grant.place);
        let request = say!(
            lang,
            "Request a URL, which can carry data",
            "Pedir una URL, que puede llevar datos"
        );
        if grant.read != Verdict::Deny && !grant.tunnel {
            row(request, reach.clone(), Some(false), grant.read);
        }
        let send = match grant.tunnel {
            true => say!(lang, "Anything, unread", "Cualquier cosa, sin leerla"),
            false => say!(lang, "Send or push", "Enviar o hacer push"),
        };
        row(send, reach, Some(false), grant.send.verdict);
    }
    for port in &policy.host_ports {
        let action = say!(
            lang,
            "Use a service of this machine",
            "Usar un servicio de esta máquina"
        );
        row(
            action,
            Code(format!("localhost:{port}")),
            None,
            Verdict::Permit,
        );
    }
    for tool in facts.labelled(Label::OutwardAction) {
        let action = say!(
            lang,
            "Call an outward tool, once the other two legs have met",
            "Llamar a una herramienta de salida, tras coincidir las otras dos patas"
        );
        row(
            action,
            Code(tool.name()),
            None,
            legs::outward_decision(facts, policy, tool).verdict,
        );
    }
    table
}
