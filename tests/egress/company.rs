//! A company proxy with a password: every path goes through it, after the allowlist.

use std::io::{Write, copy};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use crate::net::{DIRECT, Net, listen, next_request};
use crate::support::{Outcome, Run, respond};

const ADDRESS: &str = "http://ana:hunter%402@127.0.0.1:8080";
/// `ana:hunter@2`
const LOGIN: &str = "YW5hOmh1bnRlckAy";

/// Tunnels to the test's TLS server, and answers plain requests with their own headers.
fn company_proxy() -> Receiver<String> {
    let (sender, asked) = channel();
    listen("127.0.0.1:8080", move |mut client| {
        let (request, mut reader) = next_request(client.try_clone().unwrap());
        if request.header("proxy-authorization") != Some(&format!("Basic {LOGIN}")) {
            return client.write_all(&respond(407, "text/plain", "")).unwrap();
        }
        sender
            .send(format!("{} {}", request.method, request.path))
            .unwrap();
        if request.method != "CONNECT" {
            let page = format!("hello {:?}", request.headers);
            return client.write_all(&respond(200, "text/plain", page)).unwrap();
        }
        let mut server = TcpStream::connect("127.0.0.1:443").unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let mut to_server = server.try_clone().unwrap();
        std::thread::spawn(move || {
            copy(&mut reader, &mut to_server).and_then(|_| to_server.shutdown(Shutdown::Both))
        });
        copy(&mut server, &mut client).ok();
    });
    asked
}

fn behind(net: &Net, proxy: &str, flags: &str, script: &str) -> Outcome {
    let variables = [
        ("HTTPS_PROXY", proxy),
        ("HTTP_PROXY", proxy),
        ("NO_PROXY", "localhost, .b.test"),
    ];
    net.cage(flags, script).envs(variables).run()
}

#[test]
fn every_path_chains_through_it_after_the_allowlist() {
    let net = Net::new();
    let (_server, asked) = (net.hello(), company_proxy());
    for (flags, url, expected) in [
        (
            "--allow-host a.test",
            "https://a.test/",
            &["CONNECT a.test:443"][..],
        ),
        (
            "--tunnel a.test:443",
            "https://a.test/",
            &["CONNECT a.test:443"],
        ),
        (
            "--allow-host far.test",
            "http://far.test/x?y",
            &["GET http://far.test/x?y"],
        ),
        ("--allow-host b.test", "https://b.test/", &[]),
    ] {
        for prefix in ["", DIRECT] {
            let script =
                format!("! {prefix} curl -fs https://evil.test/; {prefix} curl -fsS '{url}'");
            behind(&net, ADDRESS, flags, &script).ok().prints("hello");
            assert_eq!(
                Vec::from_iter(asked.try_iter()),
                expected,
                "{flags} {prefix}"
            );
        }
    }
}

#[test]
fn its_password_stays_outside() {
    let net = Net::new();
    let _asked = company_proxy();
    let script =
        "curl -fsS http://a.test/; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true";
    let seen = behind(
        &net,
        ADDRESS,
        "--allow-host a.test --env HTTPS_PROXY",
        script,
    )
    .ok()
    .prints("proxy-authorization");
    let all = seen.stdout + &seen.stderr + &net.bare("blindado log --json").ok().stdout;
    assert!(!all.contains("hunter") && !all.contains(LOGIN), "{all}");
}

#[test]
fn a_wrong_password_or_an_unusable_proxy_is_named_and_not_bypassed() {
    let net = Net::new();
    let (server, _asked) = (net.hello(), company_proxy());
    for (proxy, cause) in [
        ("ana:wrong@127.0.0.1:8080", "valid user and password"),
        ("socks5://127.0.0.1:8080", "not socks5"),
    ] {
        for scheme in ["http", "https"] {
            let script = format!("curl -s --fail-with-body {scheme}://a.test/");
            behind(&net, proxy, "--allow-host a.test", &script)
                .fails()
                .prints(cause);
        }
    }
    assert_eq!(server.connections(), 0);
}
