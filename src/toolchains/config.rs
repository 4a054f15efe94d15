//! A package manager's settings, less its credentials and what would lead it astray in a cage.

use anyhow::Result;

use super::Place;
use crate::mounts::Mount;
use crate::{secrets, text};

const MAX_BYTES: u64 = 1 << 20;
/// The host's proxy, certificates and folders: the cage has its own.
const HOST_ONLY: &[&str] = &[
    "proxy",
    "https-proxy",
    "http-proxy",
    "noproxy",
    "httpProxy",
    "httpsProxy",
    "cafile",
    "cainfo",
    "ca",
    "ca[]",
    "cert",
    "client-cert",
    "key",
    "certfile",
    "keyfile",
    "caFilePath",
    "cache",
    "cache-dir",
    "store-dir",
    "npmAuthIdent",
    "credential-provider",
    "target-dir",
    "GOMODCACHE",
    "GOCACHE",
    "GOPATH",
];
/// The same, in Maven's settings.
const HOST_ONLY_ELEMENTS: &[&str] = &["servers", "proxies", "localRepository", "profiles"];

/// None where there is no such file, or where the cage already shows it and it needs no change.
pub fn without_credentials(place: Place) -> Result<Option<Mount>> {
    if rustix::fs::access(&place.on_host, rustix::fs::Access::READ_OK).is_err() {
        return Ok(None);
    }
    let original = text::read(&place.on_host, MAX_BYTES)?;
    let cleaned = clean(&original);
    let is_shown = crate::cage::base::shows(&place.in_cage) && cleaned == original;
    Ok((!is_shown).then(|| Mount::File {
        target: place.in_cage,
        contents: cleaned.into_bytes(),
    }))
}

fn clean(settings: &str) -> String {
    let settings = HOST_ONLY_ELEMENTS
        .iter()
        .fold(without_user(settings), |text, name| {
            without_element(&text, name)
        });
    let keeps = |line: &&str| {
        let name = line
            .split(['=', ' ', ':'])
            .find(|word| !word.is_empty())
            .unwrap_or_default();
        !HOST_ONLY.contains(&name) && !secrets::has_credential(line)
    };
    settings.split_inclusive('\n').filter(keeps).collect()
}

/// Removes `user:password@` from every address.
pub fn without_user(text: &str) -> String {
    let bare = |after: &str| {
        let authority = after
            .find(|c: char| c.is_whitespace() || "/\"'<".contains(c))
            .unwrap_or(after.len());
        after[after[..authority].rfind('@').map_or(0, |at| at + 1)..].to_owned()
    };
    let mut parts = text.split("://");
    parts
        .next()
        .map(str::to_owned)
        .into_iter()
        .chain(parts.map(bare))
        .collect::<Vec<_>>()
        .join("://")
}

/// Removes everything from the element's first start tag to its last end tag.
fn without_element(text: &str, name: &str) -> String {
    match (
        text.split_once(&format!("<{name}>")),
        text.rsplit_once(&format!("</{name}>")),
    ) {
        (Some((before, _)), Some((_, after))) => format!("{before}{after}"),
        _ => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registries_stay_and_credentials_go() {
        let npm = "registry=https://ana:hunter2@registry.example.com/\r\n//registry.example.com/:_authToken=abc123xyz\r\nproxy=http://proxy.example.com\r\nfund=false\r\n";
        assert_eq!(
            clean(npm),
            "registry=https://registry.example.com/\r\nfund=false\r\n"
        );
        let cargo = "[registries.own]\nindex = \"sparse+https://registry.example.com/a@b\"\ntoken = \"Bearer abc123\"\n";
        assert_eq!(
            clean(cargo),
            "[registries.own]\nindex = \"sparse+https://registry.example.com/a@b\"\n"
        );
        let maven = "<settings><servers><server><password>\nhunter2</password></server></servers><mirrors/></settings>";
        assert_eq!(clean(maven), "<settings><mirrors/></settings>");
    }
}
