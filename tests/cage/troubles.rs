//! docs/troubleshooting.md quotes what people really see.

use crate::net::Net;
use crate::support::Run;

const PAGE: &str = include_str!("../../docs/troubleshooting.md");

/// The flags, the script, and the message.
#[rustfmt::skip]
const TROUBLES: &[(&str, &str, &str)] = &[
    ("", "blindado run -- true", "cages do not nest"),
    ("", "curl -sS http://a.test", "no rule permits reading from it"),
    ("", "curl -sS https://a.test", "CONNECT tunnel failed, response 403"),
    ("", "curl -sS --noproxy '*' https://a.test", "Could not resolve host"),
    ("", "node -e \"fetch('https://a.test')\"", "getaddrinfo ENOTFOUND"),
    ("", "ssh a.test", "Name or service not known"),
    ("--allow-host a.test", "curl -sS -d x https://a.test", "no rule permits sending to it"),
    ("--allow-host a.test", "git push https://a.test/app.git main", "this profile does not push"),
    ("--allow-host a.test", "ssh a.test", "cannot be inspected"),
    ("", "curl -sS localhost:443", "Failed to connect to localhost"),
    ("--allow-host unpinned.test", "curl -sS https://unpinned.test", "its address, 127.0.0.1, is loopback"),
    ("--allow-host a.test", "curl -sS --cacert other.crt --capath /tmp https://a.test", "the client did not accept inspection"),
    ("--allow-host a.test --allow-secret .env", "cat .env; curl -sS https://a.test", "a secret was read in this run, so outside hosts are closed"),
    ("", "cat .env", "blindado hides this file"),
    ("", "touch /usr/new", "Read-only file system"),
    ("", "rm .env", "Device or resource busy"),
    ("", "rm other.crt", "held, and not applied"),
    ("", "unshare -U true", "unshare failed: Operation not permitted"),
    ("--temporary-disk 2MiB", "head -c 3M /dev/zero > /tmp/big", "No space left on device"),
];

#[test]
fn each_message_is_the_real_one() {
    let net = Net::new();
    let _server = net.hello();
    net.world
        .write("other.crt", std::fs::read(&net.ca.file).unwrap());
    net.world.commit();
    net.world.write(".env", "API_KEY=owners-token-5c1e\n");
    for (flags, script, message) in TROUBLES {
        let seen = net.caged(flags, script);
        assert!(
            [&seen.stdout, &seen.stderr]
                .iter()
                .any(|text| text.contains(message)),
            "{script}: {seen:#?}"
        );
        assert!(PAGE.contains(&format!("`{message}`")), "{message}");
    }
    let mut distrustful = net.cage("--allow-host a.test", "curl -sS https://a.test");
    let message = "a private CA goes in the host's SSL_CERT_FILE";
    distrustful
        .env_remove("SSL_CERT_FILE")
        .run()
        .prints(message);
    assert!(PAGE.contains(message));
}
