//! The login itself: an authorization code with PKCE, which the browser brings to a loopback port.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hyper::Request;
use hyper::header::CONTENT_TYPE;
use ring::digest::{SHA256, digest};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::discovery::Authority;
use super::{Login, Saved, VERSION};
use crate::base::{text, token};

const PATIENCE: Duration = Duration::from_secs(600);

type Query = HashMap<String, String>;

#[derive(clap::Args)]
#[group(id = "login-options")]
pub struct Options {
    /// The client that you registered, for a server that registers none by itself
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Your variable that holds that client's secret
    #[arg(long, value_name = "NAME", requires = "client_id")]
    client_secret_env: Option<String>,
    /// The port in that client's redirect address, http://127.0.0.1:PORT/callback [default: any]
    #[arg(long, value_name = "PORT")]
    callback_port: Option<u16>,
    /// The scopes to ask for, with spaces between them [default: those that the server names]
    #[arg(long)]
    scope: Option<String>,
}

impl Login {
    pub async fn log_in(&self, options: Options) -> Result<()> {
        let authority = self.discover().await?;
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, options.callback_port.unwrap_or(0))).await?;
        let redirect = format!("http://{}/callback", listener.local_addr()?);
        let secret = options
            .client_secret_env
            .map(|name| std::env::var(&name).context(name));
        let (id, secret) = match options.client_id {
            Some(id) => (id, secret.transpose()?),
            None => self.register(&authority, &redirect).await?,
        };
        let (verifier, state) = (token::random(32), token::random(16));
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()));
        let mut fields = vec![
            ("client_id".to_owned(), id),
            ("resource".to_owned(), authority.resource),
        ];
        let mut url = authority.authorization;
        url.query_pairs_mut()
            .extend_pairs(&fields)
            .extend_pairs(
                options
                    .scope
                    .or(authority.scope)
                    .map(|scope| ("scope", scope)),
            )
            .extend_pairs([
                ("response_type", "code"),
                ("redirect_uri", &redirect),
                ("state", &state),
                ("code_challenge", &challenge),
                ("code_challenge_method", "S256"),
            ]);
        text::say(
            "open this address; if the browser is on another machine, paste here the address that it ends at",
        );
        println!("{url}");

        let answer = async {
            tokio::select! {
                query = from_browser(&listener, &state) => query,
                Some(query) = pasted(), if std::io::stdin().is_terminal() => Ok(query),
            }
        };
        let answer = timeout(PATIENCE, answer)
            .await
            .context("nobody logged in")??;
        ensure!(
            answer.get("state") == Some(&state),
            "that is the answer to another login"
        );
        ensure!(
            answer
                .get("iss")
                .is_none_or(|issuer| *issuer == authority.issuer),
            "another server has answered"
        );
        let refusal = || {
            format!(
                "the login was refused: {:.100}",
                answer.get("error").map_or("no reason", |why| why)
            )
        };
        let code = answer.get("code").with_context(refusal)?;
        fields.extend(secret.map(|secret| ("client_secret".into(), secret)));
        let mut saved = Saved {
            version: VERSION,
            token_endpoint: authority.token.into(),
            fields,
            access_token: String::new(),
            refresh_token: None,
            expires: None,
        };
        let proof = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &redirect),
            ("code_verifier", &verifier),
        ];
        self.exchange(&mut saved, &proof).await
    }

    /// Registers a client (RFC 7591), and returns its id and its secret.
    async fn register(
        &self,
        authority: &Authority,
        redirect: &str,
    ) -> Result<(String, Option<String>)> {
        let advice = "it does not register clients; register one with the server's operator, and give --client-id";
        let url = authority.registration.as_ref().context(advice)?;
        let client = json!({"client_name": "blindado", "redirect_uris": [redirect], "application_type": "native",
            "grant_types": ["authorization_code", "refresh_token"], "response_types": ["code"],
            "token_endpoint_auth_method": "none"});
        let request = Request::post("/").header(CONTENT_TYPE, "application/json");
        let answer = self
            .connector
            .fetch_json(self.place(url), request, client.to_string())
            .await?;
        let field = |name: &str| answer.body()[name].as_str().map(str::to_owned);
        Ok((field("client_id").context(advice)?, field("client_secret")))
    }
}

/// Waits for the browser's request with this `state`. Any program on the machine can send others.
async fn from_browser(listener: &TcpListener, state: &str) -> Result<Query> {
    loop {
        let (mut stream, mut line) = (listener.accept().await?.0, String::new());
        let mut reader = BufReader::new((&mut stream).take(1 << 16));
        let _ = timeout(Duration::from_secs(2), reader.read_line(&mut line)).await;
        let query = query_of(line.split(' ').nth(1).unwrap_or_default());
        if query.get("state").is_some_and(|given| given == state) {
            let page = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 27\r\n\r\nYou can close this window.\n";
            let _ = stream.write_all(page.as_bytes()).await;
            return Ok(query);
        }
    }
}

async fn pasted() -> Option<Query> {
    let line = BufReader::new(tokio::io::stdin()).lines().next_line().await;
    Some(query_of(line.ok()??.trim()))
}

fn query_of(address: &str) -> Query {
    let (_, query) = address.split_once('?').unwrap_or_default();
    url::form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect()
}
