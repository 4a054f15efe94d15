//! Hosts at which a stranger can be the one who receives.

use crate::policy::names_match;

/// Anyone can have a name under these, and so see what is asked of it.
const SHARED: &[&str] = &[
    "amazonaws.com",
    "azurewebsites.net",
    "core.windows.net",
    "cloudfront.net",
    "appspot.com",
    "cloudfunctions.net",
    "run.app",
    "web.app",
    "workers.dev",
    "pages.dev",
    "trycloudflare.com",
    "vercel.app",
    "netlify.app",
    "herokuapp.com",
    "fly.dev",
    "deno.dev",
    "onrender.com",
    "ngrok.io",
    "ngrok.app",
    "ngrok-free.app",
    "pipedream.net",
    "hf.space",
];
/// These record any request for whoever asks, or pass it on.
const RELAYS: &[&str] = &[
    "webhook.site",
    "script.google.com",
    "docs.google.com",
    "api.telegram.org",
    "ntfy.sh",
    "s3.amazonaws.com",
    "storage.googleapis.com",
    "proxy.golang.org",
    "r.jina.ai",
];
/// Anyone can have an account at these, and receive uploads in it.
const UPLOADS: &[&str] = &[
    "github.com",
    "gitlab.com",
    "bitbucket.org",
    "codeberg.org",
    "npmjs.org",
    "pypi.org",
    "crates.io",
    "rubygems.org",
    "docker.io",
    "ghcr.io",
    "huggingface.co",
    "googleapis.com",
    "amazonaws.com",
    "dropboxapi.com",
    "slack.com",
    "discord.com",
    "pastebin.com",
    "sentry.io",
];

/// Whether a stranger could be the one who receives requests to a host that matches.
pub fn is_shared(host: &str) -> bool {
    let covers = |name: &str| names_match(host, name);
    let under =
        |domain: &&str| host.ends_with(&format!(".{domain}")) || covers(&format!("any.{domain}"));
    // `*.com`, `example.*` and `*example.com` reach domains that anyone can register.
    let registrable = host
        .rsplit('.')
        .take(2)
        .any(|label| label.contains(['*', '?']));
    registrable
        || RELAYS.iter().any(|relay| covers(relay))
        || (host.contains('*') && SHARED.iter().any(under))
}

pub fn takes_uploads(host: &str) -> bool {
    UPLOADS
        .iter()
        .any(|domain| host == *domain || host.ends_with(&format!(".{domain}")))
}

#[cfg(test)]
mod tests {
    use super::is_shared;

    #[test]
    fn a_host_is_shared_if_a_stranger_can_answer_for_it() {
        for host in [
            "*",
            "*.com",
            "*example.com",
            "example.*",
            "*.workers.dev",
            "*.s3.amazonaws.com",
            "*.windows.net",
            "*.google.com",
            "webhook.site",
        ] {
            assert!(is_shared(host), "{host}");
        }
        for host in [
            "example.com",
            "*.example.com",
            "mine.workers.dev",
            "10.0.0.5",
        ] {
            assert!(!is_shared(host), "{host}");
        }
    }
}
