//! Finding the credentials in a request: ours, by their placeholders, and anybody else's.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use hyper::http::request::Parts;

use super::credential::{Credential, Scope, git_repository};
use crate::workers::egress::head::{is_among, query_pairs};
use crate::workers::egress::refusal::Refusal;

const CREDENTIAL_HEADERS: [&str; 11] = [
    "api-key",
    "apikey",
    "authorization",
    "deploy-token",
    "job-token",
    "private-token",
    "x-access-token",
    "x-api-key",
    "x-auth-token",
    "x-goog-api-key",
    "x-jfrog-art-api",
];
const CREDENTIAL_PARAMETERS: [&str; 7] = [
    "access_token",
    "api_key",
    "apikey",
    "client_secret",
    "job_token",
    "oauth_token",
    "private_token",
];

pub struct Claim<'a> {
    pub credential: &'a Credential,
    pub header: HeaderName,
    pub form: Form,
}

/// How the value is written into its header.
#[derive(Debug, PartialEq)]
pub enum Form {
    /// After this scheme, such as `Bearer `, or after nothing.
    After(String),
    Basic,
    /// As the user's name in Basic authentication, with no password.
    User,
}

impl<'a> Claim<'a> {
    /// Claims the credential for a git request that carries none. git sends one only after a 401,
    /// and the cage has none to give it.
    pub fn for_git(credential: &'a Credential, path: &str, head: &Parts) -> Option<Self> {
        let is_gits = matches!(credential.scope, Scope::Host | Scope::Repository(_));
        let wanted =
            is_gits && credential.header == AUTHORIZATION && git_repository(path).is_some();
        (wanted && !head.headers.contains_key(AUTHORIZATION)).then_some(Self {
            credential,
            header: AUTHORIZATION,
            form: Form::Basic,
        })
    }
}

/// Finds the placeholders in a request's headers, and refuses any other credential. A placeholder
/// outside its own header is not replaced.
pub fn in_headers<'a>(
    headers: &HeaderMap,
    ours: &'a [Credential],
) -> Result<Vec<Claim<'a>>, Refusal> {
    let mut claims = Vec::new();
    for (name, value) in headers {
        let carries =
            is_among(name, &CREDENTIAL_HEADERS) || ours.iter().any(|one| one.header == name);
        let speaks = ["auth", "key", "token", "secret"]
            .iter()
            .any(|word| name.as_str().contains(word));
        let is_bound = |one: &Credential| {
            matches!(one.scope, Scope::AnyHeader)
                && value.as_bytes().ends_with(one.placeholder.as_bytes())
        };
        if !(carries || speaks && ours.iter().any(is_bound)) || value.is_empty() {
            continue;
        }
        let value = String::from_utf8_lossy(value.as_bytes());
        let claim = |credential: &'a Credential| {
            let form = form_of(&value, &credential.placeholder)?;
            Some(Claim {
                credential,
                header: name.clone(),
                form,
            })
        };
        // An agent may send one key in two headers.
        let for_this_header = ours.iter().filter(|one| one.header == name);
        let claim = for_this_header
            .chain(ours)
            .find_map(claim)
            .ok_or_else(|| foreign(name.as_str()))?;
        if claim.credential.goes_in(name) {
            claims.push(claim);
        } else if !matches!(claim.form, Form::After(_)) {
            // The other half of the user and password pair could be the attacker's credential.
            return Err(foreign(name.as_str()));
        }
    }
    Ok(claims)
}

/// Refuses a foreign credential in the query. `key` counts only on the agent's hosts: Google's APIs
/// take a credential under that name, and elsewhere it is an ordinary word. Amazon's signed addresses
/// count only there too, since downloads are redirected to them.
pub fn check_query(head: &Parts, ours: &[Credential], agent_host: bool) -> Result<(), Refusal> {
    for (name, value) in query_pairs(head) {
        let name = name.to_ascii_lowercase();
        let carries = CREDENTIAL_PARAMETERS.contains(&name.as_str())
            || agent_host && ["key", "x-amz-credential"].contains(&name.trim_start_matches('$'));
        if carries && !ours.iter().any(|one| one.placeholder == value) {
            return Err(foreign(&name));
        }
    }
    Ok(())
}

/// Moves the placeholder of a Google key from the query to its header. Google accepts both, and the
/// broker replaces placeholders only in headers.
pub fn move_key_to_header(head: &mut Parts, ours: &[Credential]) -> Result<(), Refusal> {
    for key in ours.iter().filter(|one| one.header == "x-goog-api-key") {
        let pair = format!("key={}", key.placeholder);
        let pairs = head.uri.query().unwrap_or("").split('&');
        let (moved, rest): (Vec<_>, Vec<_>) = pairs.partition(|one| *one == pair);
        if moved.is_empty() {
            continue;
        }
        let mark = if rest.is_empty() { "" } else { "?" };
        let target = format!("{}{mark}{}", head.uri.path(), rest.join("&"));
        head.uri = target.parse().map_err(Refusal::failure)?;
        let value = HeaderValue::try_from(&key.placeholder).map_err(Refusal::failure)?;
        head.headers.append(key.header.clone(), value);
    }
    Ok(())
}

fn foreign(place: &str) -> Refusal {
    Refusal::forbidden(format!(
        "`{place}` holds a credential that is not the owner's for this host"
    ))
}

/// The form in which `value` carries the placeholder, if it carries nothing else.
fn form_of(value: &str, placeholder: &str) -> Option<Form> {
    let (scheme, token) = value.split_once(' ').unwrap_or(("", value));
    if scheme.len() > 16 || !scheme.bytes().all(|b| b.is_ascii_alphabetic()) {
        return None;
    }
    if token == placeholder {
        return Some(Form::After(value[..value.len() - token.len()].to_owned()));
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok()?;
    let (user, password) = pair.split_once(':')?;
    let ours = scheme.eq_ignore_ascii_case("basic") && [user, password].contains(&placeholder);
    ours.then_some(if password.is_empty() {
        Form::User
    } else {
        Form::Basic
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workers::net::basic;

    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_credential_headers() {
        let basic = format!("Basic {}", BASE64_STANDARD.encode("x:placeholder"));
        crate::base::fuzz::text(2000, &["Bearer placeholder", &basic], |value| {
            let form = form_of(value, "placeholder");
            // Only a scheme's name travels with the real credential.
            if let Some(Form::After(scheme)) = &form {
                assert_eq!(format!("{scheme}placeholder"), value);
                assert!(scheme.trim().chars().all(|c| c.is_ascii_alphabetic()));
            }
            form.is_some()
        });
    }
    crate::base::fuzz::target!(fuzz_credential_headers);

    #[test]
    fn a_header_is_ours_only_if_it_holds_the_placeholder_alone() {
        assert_eq!(form_of("P", "P"), Some(Form::After(String::new())));
        assert_eq!(form_of("token P", "P"), Some(Form::After("token ".into())));
        assert_eq!(
            form_of(&format!("Basic {}", basic("me", "P")), "P"),
            Some(Form::Basic)
        );
        let other = format!("Basic {}", basic("me", "theirs"));
        for value in [
            "theirs",
            "Bearer theirs, Bearer P",
            "sk-theirs P",
            "Bearer P theirs",
            &other,
        ] {
            assert_eq!(form_of(value, "P"), None, "{value}");
        }
    }
}
