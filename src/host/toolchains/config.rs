//! A package manager's settings, less its credentials and what would lead it astray in a cage.

use std::path::Path;

use anyhow::Result;

use super::catalogue::Place;
use super::logins::Logins;
use crate::base::text;
use crate::cage::mounts::Mount;
use crate::cage::program::Programs;
use crate::policy::secrets;

const MAX_BYTES: u64 = 1 << 20;
/// The host's proxy, certificates, folders and variables: the cage has its own.
const HOST_ONLY: &str = "proxy https-proxy https_proxy http-proxy noproxy httpProxy httpsProxy \
    proxy_servers cafile cainfo ca ca[] cert client-cert client_cert key certfile keyfile caFilePath \
    httpsCaFilePath ssl_verify cache cache-dir cache_dir store-dir credential-provider \
    global-credential-providers credential-alias target-dir build-dir env GOMODCACHE GOCACHE GOPATH";
/// The same, in Maven's settings, and its comments.
const HOST_ONLY_XML: [(&str, &str); 6] = [
    ("<!--", "-->"),
    ("<servers", "</servers>"),
    ("<proxies", "</proxies>"),
    ("<localRepository", "</localRepository>"),
    ("<properties", "</properties>"),
    ("<password", "</password>"),
];

/// A copy for where the cage's tools look, and one over the file itself if the cage shows that.
pub fn without_credentials(place: &Place, programs: &Programs<'_>, logins: &Logins) -> Vec<Mount> {
    let is_readable = |real: &std::path::PathBuf| {
        real.is_file() && rustix::fs::access(real, rustix::fs::Access::READ_OK).is_ok()
    };
    let Some(real) = programs.resolve(&place.on_host).filter(is_readable) else {
        return Vec::new();
    };
    let read = || -> Result<_> {
        let original = text::read_bytes(&real, MAX_BYTES)?;
        let cleaned = clean(&place.in_cage, &encoding_rs::UTF_8.decode(&original).0)?;
        let cleaned = logins.add_to(&place.in_cage, cleaned);
        Ok((cleaned.as_bytes() != original, cleaned))
    };
    let (differs, cleaned) = read().unwrap_or_else(|error| {
        let name = real.display();
        text::warn(format!("warning: {name} is empty in the cage: {error}"));
        (true, String::new())
    });
    let over = (differs && programs.is_shown(&real)).then_some(real);
    let file = |target| Mount::File {
        target,
        contents: cleaned.clone().into_bytes(),
    };
    let targets = over.into_iter().chain(programs.free_place(&place.in_cage));
    targets.map(file).collect()
}

fn clean(name: &Path, settings: &str) -> Result<String> {
    let settings = without_user(settings);
    Ok(match name.extension().and_then(|kind| kind.to_str()) {
        Some("xml") => clean_xml(settings),
        kind if kind == Some("toml") || name.ends_with(".cargo/config") => {
            // The parser's message would quote the line, which may be a token's.
            let mut table = (settings.parse::<toml::Table>())
                .map_err(|_| anyhow::anyhow!("it is not valid TOML"))?;
            clean_table(&mut table);
            table.to_string()
        }
        _ => clean_lines(&settings),
    })
}

fn is_left_out(name: &str) -> bool {
    secrets::is_credential_name(name) || HOST_ONLY.split(' ').any(|known| known == name)
}

fn clean_table(table: &mut toml::Table) {
    table.retain(|name, value| !is_left_out(name) && clean_value(value));
}

/// Returns whether it may stay.
fn clean_value(value: &mut toml::Value) -> bool {
    match value {
        toml::Value::Table(table) => clean_table(table),
        toml::Value::Array(values) => return values.iter_mut().all(clean_value),
        toml::Value::String(text) => return !secrets::has_credential(text),
        _ => {}
    }
    true
}

/// For INI files, YAML and the like, where deeper lines continue a setting.
fn clean_lines(settings: &str) -> String {
    let mut dropped_at = None;
    let keeps = |line: &&str| {
        let setting = line.trim_start();
        let depth = line.len() - setting.len();
        if setting.is_empty() || dropped_at.is_some_and(|above| depth > above) {
            return setting.is_empty();
        }
        // As in `//host/:_authToken=…`, `npmAuthToken: …` and `"proxy" "…"`.
        let head = setting.split(['=', ' ', '\t']).next().unwrap_or_default();
        let head = head.trim_end_matches(':').trim_matches(['"', '\'']);
        let name = head.rsplit(':').next().unwrap_or_default();
        let goes = is_left_out(name) || secrets::has_credential(line);
        dropped_at = goes.then_some(depth);
        // People keep their old tokens in comments.
        !goes && !setting.starts_with(['#', ';'])
    };
    settings
        .split_inclusive(['\n', '\r'])
        .filter(keeps)
        .collect()
}

fn clean_xml(mut settings: String) -> String {
    for (open, close) in HOST_ONLY_XML {
        let mut kept = String::new();
        let mut rest = settings.as_str();
        while let Some((before, after)) = rest.split_once(open) {
            kept.push_str(before);
            let end = match after.trim_start().starts_with("/>") {
                true => "/>",
                false => close,
            };
            rest = after.split_once(end).map_or("", |(_, rest)| rest);
        }
        settings = kept + rest;
    }
    settings
}

/// Removes `user:password@` from every address, and the `/t/TOKEN` of a conda channel.
pub fn without_user(text: &str) -> String {
    let ends_part = |c: char| c.is_whitespace() || "/\"'<".contains(c);
    let bare = |after: &str| {
        let (authority, rest) = after.split_at(after.find(ends_part).unwrap_or(after.len()));
        let rest = rest.strip_prefix("/t/").map_or(rest, |token| {
            &token[token.find(ends_part).unwrap_or(token.len())..]
        });
        format!("{}{rest}", authority.rsplit('@').next().unwrap_or_default())
    };
    let mut parts = text.split("://");
    let first = parts.next().map(str::to_owned);
    let parts: Vec<_> = first.into_iter().chain(parts.map(bare)).collect();
    parts.join("://")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cleaned(name: &str, settings: &str) -> String {
        clean(Path::new(name), settings).unwrap()
    }

    #[test]
    fn registries_stay_and_credentials_go_from_lines() {
        let npm = "registry=https://ana:hun,ter2@registry.example.com/\n//registry.example.com/:_authToken=${TOKEN}\n\
            ; old 5f2b9c\n_auth = 1234\nproxy=http://proxy.example.com\nfund=false\n";
        for end in ["\n", "\r\n", "\r"] {
            let kept = cleaned(".npmrc", &npm.replace('\n', end));
            assert_eq!(
                kept.split_whitespace().collect::<Vec<_>>(),
                ["registry=https://registry.example.com/", "fund=false"]
            );
        }
        let yarn =
            "npmScopes:\n  own:\n    npmAuthToken: >-\n      hunter2\n    npmRegistryServer: x\n";
        assert_eq!(
            cleaned(".yarnrc.yml", yarn),
            "npmScopes:\n  own:\n    npmRegistryServer: x\n"
        );
        let conda = "channels:\n  - https://registry.example.com/t/hunter2/own\n";
        assert_eq!(
            cleaned(".condarc", conda),
            "channels:\n  - https://registry.example.com/own\n"
        );
    }

    #[test]
    fn toml_stays_valid_however_it_is_laid_out() {
        let cargo = "registries.own = { index = 'sparse+https://registry.example.com/a@b', token = '''\nhunter2''' }\n\
            [registry]\ncredential-provider = [\n'helper',\n'hunter2',\n]\n[env]\nDATABASE = 'hunter2'\n";
        assert_eq!(
            cleaned("config.toml", cargo),
            "[registries.own]\nindex = \"sparse+https://registry.example.com/a@b\"\n\n[registry]\n"
        );
        assert!(clean(Path::new("config.toml"), "token = hunter2").is_err());
    }

    #[test]
    fn mavens_mirrors_and_repositories_stay() {
        let maven = "<settings><!-- <servers> hunter2 --><proxies/><servers ><server><password>\nhunter2</password></server></servers>\
            <mirrors/><profile><properties><a>hunter2</a></properties><repositories/></profile><profile><properties /></profile></settings>";
        assert_eq!(
            cleaned("settings.xml", maven),
            "<settings><mirrors/><profile><repositories/></profile><profile></profile></settings>"
        );
    }
}
