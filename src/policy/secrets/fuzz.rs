//! Mutated text that is searched for secrets.

use crate::base::fuzz;
use crate::policy::secrets::{self, Known};

#[cfg_attr(not(fuzzing), test)]
fn fuzz_secret_shapes() {
    const KNOWN: &str = "q7Zx91LmVb20Tt";
    let mut known = Known::default();
    known.learn(format!("API_TOKEN={KNOWN}\n").as_bytes());
    let samples = [
        "curl -H 'Authorization: Bearer abc.def' https://me:pw1@example.com/?api_key=abc",
        "{\"token\": \"q7Zx91LmVb20Tt\"} --password abc ghp_0123456789abcdefghij",
        "-----BEGIN PRIVATE KEY-----\nAB\n-----END PRIVATE KEY-----\n//r/:_authToken=x1y2z3",
    ];
    fuzz::bytes(2000, &samples, |bytes| {
        let text = String::from_utf8_lossy(bytes);
        let clean = secrets::redact(&text, &known);
        assert!(!clean.contains(KNOWN));
        let found = [secrets::holds_secret(bytes), secrets::has_credential(&text)];
        found.contains(&true) || clean != text
    });
}
crate::base::fuzz::target!(fuzz_secret_shapes);
