//! Hosts at which a stranger can be the one who receives.

use crate::policy::names_match;

/// Anyone can have a name under these, and so see what is asked of it.
const SHARED: &str = "amazonaws.com amplifyapp.com on.aws cloudfront.net elasticbeanstalk.com \
    azurewebsites.net azurestaticapps.net azurecontainerapps.io azureedge.net azurefd.net \
    cloudapp.azure.com core.windows.net devtunnels.ms sharepoint.com \
    appspot.com cloudfunctions.net run.app web.app firebaseapp.com firebaseio.com storage.googleapis.com \
    workers.dev pages.dev r2.dev r2.cloudflarestorage.com trycloudflare.com \
    vercel.app netlify.app herokuapp.com fly.dev deno.dev deno.net onrender.com railway.app \
    ondigitalocean.app digitaloceanspaces.com backblazeb2.com aliyuncs.com supabase.co val.run modal.run \
    replit.app replit.dev repl.co glitch.me csb.app app.github.dev pythonanywhere.com streamlit.app \
    hf.space gradio.live n8n.cloud atlassian.net jfrog.io readthedocs.io \
    ngrok.io ngrok.app ngrok.dev ngrok-free.app ngrok-free.dev loca.lt serveo.net lhr.life ts.net \
    duckdns.org ddns.net nip.io sslip.io \
    pipedream.net beeceptor.com requestcatcher.com webhook.site oastify.com burpcollaborator.net \
    interact.sh oast.fun oast.live oast.me oast.online oast.pro oast.site";
/// These record any request for whoever asks, or pass it on.
const RELAYS: &str = "webhook.site postb.in canarytokens.com ntfy.sh api.telegram.org \
    hooks.zapier.com maker.ifttt.com script.google.com docs.google.com translate.google.com \
    www.google-analytics.com s3.amazonaws.com storage.googleapis.com \
    proxy.golang.org sum.golang.org jitpack.io r.jina.ai web.archive.org img.shields.io \
    wsrv.nl images.weserv.nl corsproxy.io api.allorigins.win dns.google cloudflare-dns.com";
/// Anyone can have an account at these, or needs none, and receive uploads there.
const UPLOADS: &str = "github.com gitlab.com bitbucket.org codeberg.org sr.ht gitee.com dev.azure.com \
    sourceforge.net launchpad.net \
    npmjs.org yarnpkg.com jsr.io pypi.org anaconda.org crates.io rubygems.org nuget.org hex.pm pub.dev \
    sonatype.com sonatype.org plugins.gradle.org clojars.org hackage.haskell.org open-vsx.org \
    docker.io docker.com ghcr.io quay.io gcr.io pkg.dev ecr.aws \
    huggingface.co hf.co kaggle.com wandb.ai ollama.com ollama.ai \
    api.openai.com api.anthropic.com openrouter.ai \
    googleapis.com drive.google.com amazonaws.com graph.microsoft.com api.cloudflare.com \
    dropboxapi.com dropbox.com box.com mega.nz archive.org imgur.com cloudinary.com \
    slack.com discord.com discordapp.com notion.com linear.app trello.com airtable.com \
    sendgrid.com mailgun.net resend.com twilio.com \
    pastebin.com paste.rs dpaste.com dpaste.org hastebin.com rentry.co termbin.com \
    transfer.sh file.io gofile.io catbox.moe 0x0.st tmpfiles.org \
    sentry.io datadoghq.com posthog.com segment.io mixpanel.com amplitude.com codecov.io coveralls.io";

/// Whether a stranger could be the one who receives requests to a host that matches.
pub fn is_shared(host: &str) -> bool {
    let covers = |name: &str| names_match(host, name);
    let under =
        |domain: &str| host.ends_with(&format!(".{domain}")) || covers(&format!("any.{domain}"));
    // `*.com`, `example.*` and `*example.com` reach domains that anyone can register.
    let registrable = host
        .rsplit('.')
        .take(2)
        .any(|label| label.contains(['*', '?']));
    registrable
        || RELAYS.split(' ').any(covers)
        || (host.contains('*') && SHARED.split(' ').any(under))
}

pub fn takes_uploads(host: &str) -> bool {
    UPLOADS
        .split(' ')
        .any(|domain| host == domain || host.ends_with(&format!(".{domain}")))
}

#[cfg(test)]
mod tests {
    use super::*;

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
            "*.supabase.co",
            "dns.google",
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

    #[test]
    fn uploads_are_known_by_whole_labels() {
        assert!(["quay.io", "api.nuget.org", "*.docker.com"].map(takes_uploads) == [true; 3]);
        assert!(["notquay.io", "quay.io.example", ""].map(takes_uploads) == [false; 3]);
    }
}
