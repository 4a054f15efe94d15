//! The owner's credentials: used from the cage, and never in it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::net::{Net, git_backend, paths, served_repository};
use crate::support::{Outcome, Request, Run, Server};

const REAL: &str = "real-token-0123456789abcdef";
const FLAGS: &str = "--allow-send a.test --allow-send b.test";

fn configure(net: &Net, from: &str) {
    net.world.configure(&format!(
        "[[network.credentials]]\nhosts = ['a.test']\nenv = 'TOKEN'\nfrom = {from}\n"
    ));
}

fn with_token(net: &Net, script: &str) -> Outcome {
    configure(net, "{ env = 'TOKEN' }");
    net.cage(FLAGS, script).env("TOKEN", REAL).run()
}

fn basic(user: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{REAL}")))
}

fn has_real(request: &Request) -> bool {
    format!("{request:?}{}", request.text()).contains(REAL)
}

#[test]
fn a_credential_comes_from_a_variable_a_file_or_a_command() {
    let net = Net::new();
    let server = net.hello();
    net.world.write("../token", format!("\u{feff}{REAL}\r\n"));
    let command = format!(
        "{{ command = ['cat', '{}'] }}",
        net.world.path("../token").display()
    );
    let script = "curl -fsS -H \"Authorization: Bearer $TOKEN\" https://a.test/; env; cat /proc/[0-9]*/environ ~/token || true";
    for from in ["{ env = 'OUTER' }", "{ file = '~/token' }", &command] {
        configure(&net, from);
        let seen = net
            .cage(FLAGS, script)
            .env("OUTER", REAL)
            .run()
            .ok()
            .prints("hello");
        assert!(!seen.stdout.contains(REAL));
        let request = server.requests().pop().unwrap();
        assert_eq!(
            request.header("authorization"),
            Some(&*format!("Bearer {REAL}"))
        );
    }
    net.bare(&format!("grep -r --exclude-dir=work {REAL} ~/.local/state"))
        .exits(1);
}

#[test]
fn a_credential_command_is_never_one_that_the_cage_planted() {
    let net = Net::new();
    let server = net.hello();
    configure(&net, &format!("{{ command = ['echo', '{REAL}'] }}"));
    let path = format!("{}/bin:/usr/bin:/bin", net.world.project.display());
    let script = r"mkdir bin; printf '#!/bin/sh\nprintf planted' > bin/echo; chmod +x bin/echo
        curl -fsS -H Authorization:$TOKEN https://a.test/";
    net.cage(&format!("--live {FLAGS}"), script)
        .env("PATH", &path)
        .run()
        .ok();
    assert_eq!(server.requests()[0].header("authorization"), Some(REAL));
    net.bare(&format!("blindado apply --held; env PATH={path} echo"))
        .prints("planted");

    configure(
        &net,
        &format!(
            "{{ command = ['{}'] }}",
            net.world.path("bin/echo").display()
        ),
    );
    net.caged(FLAGS, "true")
        .exits(125)
        .says("the cage can change");
}

#[test]
fn a_credential_that_cannot_be_had_is_named() {
    let net = Net::new();
    let server = net.hello();
    net.world.write("../two-lines", "a\nb\n");
    net.world.write("visible.txt", REAL);
    let in_project = format!("{{ file = '{}' }}", net.world.path("visible.txt").display());
    for (from, cause) in [
        ("{ env = 'MISSING' }", "MISSING is not set"),
        ("{ file = '~/missing' }", "cannot open"),
        ("{ file = '~/two-lines' }", "one line"),
        (&in_project, "the cage can read"),
    ] {
        configure(&net, from);
        net.caged(FLAGS, "true").exits(125).says(cause);
    }
    configure(&net, "{ env = 'MISSING' }");
    net.caged("", "true").ok();
    configure(&net, "{ command = ['false'] }");
    net.caged(FLAGS, "curl -s -u me:$TOKEN https://a.test/")
        .prints("`false`: it failed");
    assert_eq!(server.connections(), 0);
}

#[test]
fn the_real_value_goes_only_into_its_header_for_its_host_over_tls() {
    let net = Net::new();
    let (secure, plain) = (net.hello(), Server::hello("127.0.0.1:80"));
    let clear_on_443 = "curl -s -m 20 --proxytunnel -H \"$A\" http://a.test:443/ || true";
    let script =
        "A=\"Authorization: Bearer $TOKEN\"; curl -fsS -H \"$A\" https://b.test/ http://a.test/
        curl -fsS -H \"X-Note: $TOKEN\" -H \"X-Api-Key: $TOKEN\" -d $TOKEN https://a.test/$TOKEN";
    with_token(&net, script).ok();
    let requests = [secure.requests(), plain.requests()].concat();
    assert!(
        requests.len() == 3 && !requests.iter().any(has_real),
        "{requests:#?}"
    );

    let net = Net::new();
    let clear = Server::hello("127.0.0.1:443");
    with_token(
        &net,
        &format!("A=\"Authorization: Bearer $TOKEN\"; {clear_on_443}"),
    )
    .prints("hello");
    assert!(!clear.requests().iter().any(has_real));
}

#[test]
fn a_foreign_credential_is_refused_on_a_brokered_host() {
    let net = Net::new();
    let server = net.hello();
    let script = |host| {
        format!(
        "U=https://{host}/; curl -s -H 'Authorization: Bearer theirs' $U; curl -s -u them:theirs $U
        curl -s -H \"Authorization: Bearer $TOKEN\" -H 'Authorization: Bearer theirs' $U
        curl -s -H 'Private_Token: theirs' $U; curl -s $U?access_token=theirs; curl -s -b session=theirs $U"
    )
    };
    with_token(&net, &script("a.test"))
        .ok()
        .prints("not the owner's");
    assert!(!format!("{:?}", server.requests()).contains("theirs"));
    with_token(&net, &script("b.test")).ok();
    assert_eq!(
        format!("{:?}", server.requests()).matches("theirs").count(),
        5
    );
}

#[test]
fn a_server_that_echoes_the_credential_does_not_hand_it_to_the_cage() {
    let net = Net::new();
    let _server = net.https(|request| {
        let echo = request.header("authorization").unwrap_or(REAL);
        let head = format!(
            "HTTP/1.1 200 {echo}\r\nX-Echo: {echo}\r\nX-{REAL}: 1\r\nSet-Cookie: session=1\r\n"
        );
        if request.path == "/gzip" {
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
            std::io::Write::write_all(&mut packer, echo.as_bytes()).unwrap();
            let packed = packer.finish().unwrap();
            let head = format!(
                "{head}Content-Encoding: gzip\r\nContent-Length: {}\r\n\r\n",
                packed.len()
            );
            return [head.into_bytes(), packed].concat();
        }
        let chunks: String = format!("<{echo}>")
            .chars()
            .map(|c| format!("1\r\n{c}\r\n"))
            .collect();
        format!("{head}Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\nX-Late: {echo}\r\n\r\n")
            .into()
    });
    let script = "curl -si --compressed -H \"Authorization: Bearer $TOKEN\" https://a.test/ https://a.test/gzip
        curl -si -u me:$TOKEN https://a.test/; curl -si https://a.test/stored";
    let bare = net.bare(&format!("TOKEN={REAL}; {script}")).ok();
    assert!(bare.stdout.contains(&format!("<Bearer {REAL}>")));
    let seen = with_token(&net, script)
        .ok()
        .prints("***>")
        .prints("compressed its answer")
        .stdout;
    for secret in [&REAL[4..], &basic("x-access-token")[10..], "session"] {
        assert!(!seen.contains(secret), "{seen}");
    }
}

/// Serves `team/app.git` and `team/other.git` to this user alone.
fn private_forge(net: &Net, user: &'static str) -> Server {
    served_repository(net, "team/other.git");
    let root = served_repository(net, "team/app.git");
    net.https(move |request| match request.header("authorization") {
        Some(given) if given == basic(user) => git_backend(&root, request),
        _ => b"HTTP/1.1 401 X\r\nWWW-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n".into(),
    })
}

#[test]
fn git_uses_a_brokered_token_with_no_set_up() {
    let net = Net::new();
    let _forge = private_forge(&net, "x-access-token");
    let clone = "cd /tmp; git clone -q https://a.test/team/app.git; cat app/file";
    net.caged(FLAGS, clone).fails();
    with_token(&net, clone).ok().prints("served");
}

#[test]
fn publicador_reaches_an_ssh_remote_over_https_with_the_owner_s_token_for_that_repository_only() {
    let net = Net::new();
    let forge = private_forge(&net, "ana");
    net.world.commit();
    net.world.write(
        "../.git-credentials",
        format!("https://ana:{REAL}@a.test\n"),
    );
    net.bare("git config --global credential.helper store; git remote add origin git@a.test:team/app.git").ok();
    let script = "git fetch -q origin; git show origin/main:file; git config -l; env";
    net.caged("--allow-host a.test", script).fails();
    let seen = net.caged("-p publicador", script).ok().prints("served");
    assert!(!seen.stdout.contains(REAL));

    let other = "git ls-remote https://a.test/team/other.git";
    net.bare(other).ok();
    let before = paths(&forge).len();
    net.caged("-p publicador", other).fails();
    assert_eq!(paths(&forge).len(), before);
    net.caged("-p publicador --allow-host a.test", other)
        .fails();
    assert_eq!(forge.requests()[before].header("authorization"), None);
}
