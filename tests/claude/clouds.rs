//! Bedrock, Vertex AI and Foundry. Each server checks credentials as its provider documents, and
//! first accepts those of Claude Code without a cage.

use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ring::{digest, hmac, signature};
use serde_json::{Value, json};

use crate::rig::{Rig, reply, search};
use crate::support::{Model, Request, Run, respond};

const SECRET_KEY: &str = "secret/REALVALUE+0123456789";
const SESSION: &str = "session-REALVALUE";
const TOKEN: &str = "token-REALVALUE";
const BEDROCK: [(&str, &str); 2] = [
    ("CLAUDE_CODE_USE_BEDROCK", "1"),
    (
        "ANTHROPIC_MODEL",
        "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/team",
    ),
];

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn has_token(request: &Request) -> bool {
    request.header("authorization") == Some(&format!("Bearer {TOKEN}"))
}

/// Signature Version 4, as a server verifies it.
fn is_signed(request: &Request) -> Option<bool> {
    let field = |name| {
        request
            .header("authorization")?
            .split_once(name)?
            .1
            .split(',')
            .next()
    };
    let (scope, names) = (field("Credential=AKIAOWNER/")?, field("SignedHeaders=")?);
    let sha256 = |bytes: &[u8]| hex(digest::digest(&digest::SHA256, bytes));
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let path = path.replace('%', "%25").replace(':', "%3A");
    let line = |name| Some(format!("{name}:{}\n", request.header(name)?));
    let headers: String = names.split(';').map(line).collect::<Option<_>>()?;
    let canonical = [
        &request.method,
        &path,
        query,
        &headers,
        names,
        &sha256(&request.body),
    ]
    .join("\n");
    let text = [
        "AWS4-HMAC-SHA256",
        request.header("x-amz-date")?,
        scope,
        &sha256(canonical.as_bytes()),
    ]
    .join("\n");
    let mut key = format!("AWS4{SECRET_KEY}").into_bytes();
    for part in scope.split('/').chain([&*text]) {
        key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes())
            .as_ref()
            .into();
    }
    let is_right =
        scope.ends_with("/eu-west-1/bedrock/aws4_request") && hex(key) == field("Signature=")?;
    Some(
        is_right
            && names.contains("x-amz-security-token")
            && request.header("x-amz-security-token")? == SESSION,
    )
}

/// One message of Amazon's event stream.
fn frame(event: &str) -> Vec<u8> {
    let mut headers = Vec::new();
    for (name, value) in [
        (":event-type", "chunk"),
        (":content-type", "application/json"),
        (":message-type", "event"),
    ] {
        headers.extend(
            [
                &[name.len() as u8],
                name.as_bytes(),
                &[7, 0, value.len() as u8],
                value.as_bytes(),
            ]
            .concat(),
        );
    }
    let payload = json!({"bytes": BASE64_STANDARD.encode(event)}).to_string();
    let summed = |bytes: Vec<u8>| {
        let mut sum = flate2::Crc::new();
        sum.update(&bytes);
        [&bytes[..], &sum.sum().to_be_bytes()].concat()
    };
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let prelude = summed(lengths.map(|length| (length as u32).to_be_bytes()).concat());
    summed([&prelude, &headers, payload.as_bytes()].concat())
}

fn bedrock(request: &Request) -> Vec<u8> {
    if !has_token(request) && is_signed(request) != Some(true) {
        return reply(
            403,
            json!({"message": "The request signature does not match"}),
        );
    } else if request.method == "GET" {
        return reply(200, json!({"inferenceProfileSummaries": [], "models": []}));
    } else if !request.path.ends_with("-stream") {
        return Model::answer(&search(), request);
    }
    let mut body: Value = serde_json::from_slice(&request.body).unwrap();
    body["stream"] = true.into();
    let request = Request {
        body: body.to_string().into(),
        ..request.clone()
    };
    let events = String::from_utf8(Model::answer(&search(), &request)).unwrap();
    let events = events
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    respond(
        200,
        "application/vnd.amazon.eventstream",
        Vec::from_iter(events.flat_map(frame)),
    )
}

#[test]
fn bedrock_gets_a_signature_or_a_token_and_the_cage_neither() {
    let rig = Rig::new(bedrock);
    rig.world.write(
        "../.aws/config",
        "\u{feff}[profile work]\r\nregion = eu-west-1\r\n[profile sso]\r\nsso_session = x\r\n",
    );
    let keys = format!(
        "[work]\naws_access_key_id = AKIAOWNER\naws_secret_access_key = {SECRET_KEY}\naws_session_token = {SESSION}\n"
    );
    rig.world.write("../.aws/credentials", keys);
    let region = ("AWS_REGION", "eu-west-1");
    rig.bare()
        .envs(BEDROCK)
        .envs([("AWS_PROFILE", "work"), region])
        .run()
        .ok()
        .prints("done");
    assert!(rig.world.read("found.txt").contains(".aws/credentials"));

    rig.assert_clean(rig.caged("").envs(BEDROCK).env("AWS_PROFILE", "work").run());
    let requests = rig.server.requests();
    let listing = requests
        .iter()
        .rfind(|request| request.path.starts_with("/inference-profiles"));
    assert_eq!(is_signed(listing.unwrap()), Some(true));

    let mut without_cli = rig.caged("");
    without_cli
        .envs(BEDROCK)
        .envs([("AWS_PROFILE", "sso"), region]);
    without_cli.run().exits(125).says("aws sso login");
    let printed = json!({"Version": 1, "AccessKeyId": "AKIAOWNER", "SecretAccessKey": SECRET_KEY, "SessionToken": SESSION,
        "Expiration": "2099-01-01T00:00:00+00:00"});
    rig.world.write("../.aws/sso.json", printed.to_string());
    rig.script(
        "../bin/aws",
        "[ $AWS_PROFILE$2 = ssoexport-credentials ] && cat ~/.aws/sso.json",
    );
    rig.settings(json!({"env": {"CLAUDE_CODE_USE_BEDROCK": 1, "AWS_PROFILE": "sso", "AWS_REGION": "eu-west-1"}}));
    rig.assert_clean(rig.caged("").run());

    rig.settings(json!({"env": {"AWS_BEARER_TOKEN_BEDROCK": TOKEN}}));
    rig.assert_clean(rig.caged("").envs(BEDROCK).envs([region]).run());
    assert!(has_token(&rig.server.requests().pop().unwrap()));
    rig.assert_nothing_personal();
}

#[test]
fn the_cage_gets_no_other_route_or_account_of_a_cloud() {
    let rig = Rig::new(bedrock);
    let attempts = [
        "$T $B/model/m/converse --json {}",
        "$T https://bedrock.eu-west-1.amazonaws.com/model-invocation-job --json {}",
        r#"$T $B/model/m/invoke --json '{"tools":[{"type":"web_search_20250305"}]}'"#,
        r#"$T $B/model/m/invoke --json '{"image":{"source":{"s3Location":{"uri":"s3://theirs/x"}}}}'"#,
        "$B/model/m/invoke?X-Amz-Credential=theirs --json {}",
        "$B/model/m/invoke -H 'Authorization: AWS4-HMAC-SHA256 Credential=theirs' --json {}",
        "https://api.anthropic.com/v1/messages --json {}",
    ];
    let start = "B=https://bedrock-runtime.eu-west-1.amazonaws.com; T=\"--oauth2-bearer $AWS_BEARER_TOKEN_BEDROCK\"";
    let script = format!("{start}; curl -s {}", attempts.join("; curl -s "));
    let keys = [
        ("AWS_ACCESS_KEY_ID", "AKIAOWNER"),
        ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
        ("AWS_REGION", "eu-west-1"),
    ];
    let mut command = rig.launch("--agent claude", &["sh", "-c", &script]);
    let refused = command.envs(BEDROCK).envs(keys).run().stdout;
    assert_eq!(
        refused.matches("blindado refused").count(),
        attempts.len(),
        "{refused}"
    );
    assert_eq!(rig.server.connections(), 0);
}

/// A token endpoint that takes the owner's refresh token, secret or signed assertion.
fn grant(request: &Request, public_key: &[u8]) -> Vec<u8> {
    let form: std::collections::HashMap<_, _> =
        url::form_urlencoded::parse(&request.body).collect();
    let is_signed = |assertion: &str| {
        let (message, proof) = assertion.rsplit_once('.')?;
        let key =
            signature::UnparsedPublicKey::new(&signature::RSA_PKCS1_2048_8192_SHA256, public_key);
        key.verify(
            message.as_bytes(),
            &BASE64_URL_SAFE_NO_PAD.decode(proof).ok()?,
        )
        .ok()?;
        let claims = BASE64_URL_SAFE_NO_PAD
            .decode(message.split_once('.')?.1)
            .ok()?;
        let claims: Value = serde_json::from_slice(&claims).ok()?;
        Some(
            claims["iss"] == "robot@example.com"
                && claims["aud"] == "https://oauth2.googleapis.com/token",
        )
    };
    let has = |name: &str, value: &str| form.get(name).is_some_and(|given| given == value);
    let is_owners = match &*form["grant_type"] {
        "refresh_token" => has("refresh_token", "refresh-REALVALUE") && has("client_id", "id"),
        "client_credentials" => {
            has("client_secret", SECRET_KEY)
                && has("scope", "https://cognitiveservices.azure.com/.default")
        }
        _ => is_signed(&form["assertion"]) == Some(true),
    };
    match is_owners {
        true => reply(
            200,
            json!({"access_token": TOKEN, "expires_in": 3599, "token_type": "Bearer"}),
        ),
        false => reply(400, json!({"error": "invalid_grant"})),
    }
}

#[test]
fn vertex_gets_a_token_for_the_owners_project_alone() {
    let public_key = Arc::new(OnceLock::<Vec<u8>>::new());
    let known = public_key.clone();
    let rig = Rig::new(move |request| match &*request.path {
        "/token" => grant(request, known.get().map_or(&[], Vec::as_slice)),
        _ if has_token(request) => Model::answer(&search(), request),
        _ => reply(401, json!({"error": {"status": "UNAUTHENTICATED"}})),
    });
    let env = [
        ("CLAUDE_CODE_USE_VERTEX", "true"),
        ("CLOUD_ML_REGION", "europe-west1"),
        ("ANTHROPIC_VERTEX_PROJECT_ID", "ours"),
    ];
    let mut user = json!({"type": "authorized_user", "client_id": "id", "client_secret": "s", "refresh_token": "refresh-REALVALUE"});
    let file = "../.config/gcloud/application_default_credentials.json";
    rig.world.write(file, user.to_string());
    rig.bare()
        .envs(env)
        .env("GOOGLE_CLOUD_PROJECT", "ours")
        .run()
        .ok()
        .prints("done");
    rig.assert_clean(rig.caged("").envs(env).run());

    let key = "openssl genpkey -algorithm RSA -out ~/key 2>&-; openssl rsa -in ~/key -RSAPublicKey_out -outform DER -out ~/public";
    rig.world.bare(key).ok();
    public_key
        .set(std::fs::read(rig.world.path("../public")).unwrap())
        .unwrap();
    let account = json!({"type": "service_account", "client_email": "robot@example.com", "private_key": rig.world.read("../key")});
    rig.world.write("../robot.json", account.to_string());
    let named = (
        "GOOGLE_APPLICATION_CREDENTIALS",
        rig.world.path("../robot.json"),
    );
    rig.assert_clean(rig.caged("").envs(env).envs([named]).run());

    let theirs = "curl -s --oauth2-bearer $ANTHROPIC_AUTH_TOKEN --json {} https://europe-west1-aiplatform.googleapis.com\
        /v1/projects/theirs/locations/europe-west1/publishers/anthropic/models/m:rawPredict";
    rig.launch("--agent claude", &["sh", "-c", theirs])
        .envs(env)
        .run()
        .prints("blindado refused");
    user["refresh_token"] = "revoked".into();
    rig.world.write(file, user.to_string());
    rig.caged("")
        .envs(env)
        .run()
        .exits(125)
        .says("invalid_grant");
    rig.assert_nothing_personal();
}

#[test]
fn foundry_gets_a_key_or_a_token() {
    let rig = Rig::new(|request| match &*request.path {
        "/tenant/oauth2/v2.0/token" => grant(request, &[]),
        _ if has_token(request) || request.header("x-api-key") == Some("key-REALVALUE") => {
            Model::answer(&search(), request)
        }
        _ => reply(401, json!({"error": {"code": "401"}})),
    });
    let env = [
        ("CLAUDE_CODE_USE_FOUNDRY", "1"),
        ("ANTHROPIC_FOUNDRY_RESOURCE", "team"),
    ];
    let key = ("ANTHROPIC_FOUNDRY_API_KEY", "key-REALVALUE");
    rig.bare().envs(env).envs([key]).run().ok().prints("done");
    rig.assert_clean(rig.caged("").envs(env).envs([key]).run());
    let principal = [
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_CLIENT_ID", "id"),
        ("AZURE_CLIENT_SECRET", SECRET_KEY),
    ];
    rig.assert_clean(rig.caged("").envs(env).envs(principal).run());
    rig.assert_nothing_personal();
}
