//! Everyday clients trust inspected and tunnelled hosts with no set-up, and fail at once elsewhere.

use std::path::Path;

use crate::net::{Net, git_backend, paths, served_repository};
use crate::support::{Request, respond};

/// Runs `script`, in which `$HOST` is first an inspected host and then a tunnelled one.
fn works(net: &Net, flags: &str, script: &str, expected: &str) {
    for (flag, host) in [
        ("--allow-host a.test", "a.test"),
        ("--tunnel b.test:443", "b.test"),
    ] {
        let script = format!("export HOST={host}; cd /tmp; {script}");
        net.caged(&format!("{flags} {flag}"), &script)
            .ok()
            .prints(expected);
    }
}

fn tools(net: &Net) -> (String, String) {
    let folder = net.world.tool("egress").display().to_string();
    (format!("--allow-read {folder}"), folder)
}

fn registry(request: &Request) -> Vec<u8> {
    match request.path.as_str() {
        "/demo" => respond(
            200,
            "application/json",
            r#"{"name":"demo","dist-tags":{"latest":"1.2.3"},"versions":{"1.2.3":{"name":"demo","version":"1.2.3"}}}"#,
        ),
        "/example.com/demo/@v/list" => respond(200, "text/plain", "v1.2.3\n"),
        "/example.com/demo/@v/v1.2.3.info" => {
            respond(200, "application/json", r#"{"Version":"v1.2.3"}"#)
        }
        "/example.com/demo/@v/v1.2.3.mod" => {
            respond(200, "text/plain", "module example.com/demo\n")
        }
        "/config.json" => respond(200, "application/json", r#"{"dl":"https://a.test/dl"}"#),
        "/de/mo/demo" => {
            let entry = serde_json::json!({"name": "demo", "vers": "1.2.3", "deps": [], "features": {}, "cksum": "0".repeat(64)});
            respond(200, "text/plain", entry.to_string())
        }
        _ => respond(404, "text/plain", ""),
    }
}

#[test]
fn curl_even_with_an_empty_environment() {
    let net = Net::new();
    let _server = net.hello();
    works(
        &net,
        "",
        "curl -fsS https://$HOST/; env -i curl -fsS https://$HOST/",
        "hellohello",
    );
}

#[test]
fn git() {
    let net = Net::new();
    let root = served_repository(&net, "app.git");
    let _server = net.https(move |request| git_backend(&root, request));
    works(
        &net,
        "",
        "git clone -q https://$HOST/app.git; cat app/file",
        "served",
    );
}

#[test]
fn node_and_npm() {
    let net = Net::new();
    let server = net.https(registry);
    let fetch =
        "node -e 'fetch(`https://${process.env.HOST}/demo`).then(r => r.text()).then(console.log)'";
    works(&net, "", fetch, "1.2.3");
    works(
        &net,
        "",
        "npm view --no-update-notifier --registry https://$HOST demo version",
        "1.2.3",
    );
    let before = server.connections();
    net.caged("--allow-host a.test", &format!("HOST=evil.test {fetch}"))
        .fails()
        .says("ENOTFOUND");
    assert_eq!(server.connections(), before);
}

#[test]
fn python_with_strict_verification_and_requests() {
    let net = Net::new();
    let _server = net.hello();
    let (flags, folder) = tools(&net);
    let requests = "import os, requests; print(requests.get('https://' + os.environ['HOST']).text)";
    works(
        &net,
        &flags,
        &format!("PYTHONPATH={folder} python3 -c \"{requests}\""),
        "hello",
    );
    let strict = "import ssl, urllib.request as u; c = ssl.create_default_context(); \
        c.verify_flags |= ssl.VERIFY_X509_STRICT; print(u.urlopen('https://a.test', context=c).read())";
    net.caged("--allow-host a.test", &format!("python3 -c \"{strict}\""))
        .ok()
        .prints("hello");
}

#[test]
fn pip_and_uv() {
    let net = Net::new();
    net.bare(
        r"cd; mkdir demo-1.2.3.dist-info; cd demo-1.2.3.dist-info; touch RECORD ../demo.py
        printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1.2.3\n' > METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL
        cd; python3 -m zipfile -c demo.whl demo.py demo-1.2.3.dist-info",
    )
    .ok();
    let wheel = std::fs::read(net.world.path("../demo.whl")).unwrap();
    let _server = net.https(move |request| match request.method.as_str() {
        "HEAD" => respond(405, "text/plain", ""),
        _ if request.path.ends_with(".whl") => respond(200, "application/zip", &wheel),
        _ => respond(
            200,
            "text/html",
            "<a href='/demo-1.2.3-py3-none-any.whl'>demo</a>",
        ),
    });
    let (flags, folder) = tools(&net);
    let install = "install -q --target out --index-url https://$HOST/simple demo; ls out";
    works(
        &net,
        "",
        &format!("python3 -m pip --disable-pip-version-check {install}"),
        "demo.py",
    );
    works(
        &net,
        &flags,
        &format!("{folder}/bin/uv --no-cache pip {install}"),
        "demo.py",
    );
}

#[test]
fn cargo() {
    let net = Net::new();
    let _server = net.https(registry);
    // The toolchain may lie where the world's user cannot reach it.
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    net.world.admin(&format!(
        "mount --bind -o ro '{}' /mnt",
        toolchain.display()
    ));
    let script = "export PATH=/mnt/bin:$PATH CARGO_HOME=/tmp/cargo CARGO_REGISTRIES_TEST_INDEX=sparse+https://$HOST/
        cargo new -q --vcs none app; cd app; echo 'demo = { version = \"1\", registry = \"test\" }' >> Cargo.toml
        cargo generate-lockfile; cat Cargo.lock";
    works(&net, "--allow-read /mnt", script, "1.2.3");
}

#[test]
fn go() {
    let net = Net::new();
    let _server = net.https(registry);
    works(
        &net,
        "",
        "GOPATH=/tmp/go GOSUMDB=off GOPROXY=https://$HOST go list -m -versions example.com/demo",
        "v1.2.3",
    );
}

#[test]
fn the_jvm() {
    let net = Net::new();
    let server = net.hello();
    net.world.write("Get.java", r#"import java.net.*; import java.net.http.*;
        class Get { public static void main(String[] hosts) throws Exception {
            var request = HttpRequest.newBuilder(URI.create("https://" + hosts[0] + "/")).build();
            System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
        } }"#);
    net.bare("javac Get.java").ok();
    let get = format!("java -cp {} Get", net.world.project.display());
    works(&net, "", &format!("{get} $HOST"), "hello");
    net.caged("--allow-host a.test", &format!("{get} evil.test"))
        .fails();
    assert_eq!(paths(&server).len(), 2);
}
