//! Real package managers: their caches start from the owner's and last, and their tokens stay out.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::desk::{Desk, REGISTRY, TOKEN};

/// Every file of the home that a tool could have changed.
const HOME: &str = "cd; find . \\( -path ./.local/state -o -path ./.rustup/toolchains -o -name node_modules \\) -prune \
    -o -type f -printf '%p %s %T@\\n' | sort";

/// `script` uses the package `$P` in a new folder and prints `KIND-$P`; `$OFFLINE` is set where it
/// must not need the registry.
pub fn uses_caches(desk: &Desk, kind: &str, script: &str) {
    let on_host = desk.net.world.root.join("registry-user");
    desk.net
        .world
        .admin(&format!("mkdir -pm 777 {}", on_host.display()));
    desk.bare(&format!("cd {}; P=old; {script}", on_host.display()))
        .ok()
        .prints(&format!("{kind}-old"));
    let before = desk.bare(HOME).ok().stdout;
    let downloads = |from: usize, name: &str| {
        let is_file = |path: &str| {
            ["tgz", "whl", "download", "zip", "pom"]
                .iter()
                .any(|end| path.ends_with(end))
        };
        let requests = desk.registry.requests().split_off(from);
        assert!(
            requests
                .iter()
                .all(|request| request.header("authorization").is_none())
        );
        requests
            .iter()
            .any(|request| request.path.contains(name) && is_file(&request.path))
    };
    for (name, offline, is_fetched) in [("old", "1", false), ("new", "", true), ("new", "1", false)]
    {
        let heard = desk.registry.requests().len();
        let used = desk
            .caged(
                &REGISTRY,
                &format!("cd /tmp; P={name} OFFLINE={offline}; {script}"),
            )
            .ok()
            .prints(&format!("{kind}-{name}"));
        assert!(
            !used.stderr.contains("refused") && !used.stderr.contains("warning"),
            "{used:?}"
        );
        assert_eq!(downloads(heard, name), is_fetched, "{name}");
    }
    assert_eq!(desk.bare(HOME).ok().stdout, before);
}

#[test]
fn cargo_through_rustup() {
    let script = r#"cargo new -q --vcs none app; cd app; echo "$P = '1'" >> Cargo.toml
        echo "fn main() { println!(\"{}\", $P::NAME) }" > src/main.rs; cargo run -q ${OFFLINE:+--offline}"#;
    uses_caches(&Desk::new(), "cargo", script);
}

#[test]
fn npm_through_nvm() {
    let script =
        r#"echo {} > package.json; npm install ${OFFLINE:+--offline} $P; node -p "require('$P')""#;
    uses_caches(&Desk::new(), "npm", script);
}

#[test]
fn pip() {
    let script = "python3 -m pip install -q --target out $P; PYTHONPATH=out out/bin/$P";
    uses_caches(&Desk::new(), "python", script);
}

#[test]
fn uv() {
    let script = "uv venv -q; uv pip install ${OFFLINE:+--offline} $P; .venv/bin/$P";
    uses_caches(&Desk::new(), "python", script);
}

#[test]
fn go() {
    let script = r#"mkdir app; cd app; go mod init app; go get example.com/$P@v1.0.0
        echo "package main; import \"example.com/$P\"; func main() { println($P.Name) }" > main.go; go run . 2>&1"#;
    uses_caches(&Desk::new(), "go", script);
}

#[test]
#[ignore = "slow: needs Maven"]
fn maven() {
    // Outside the cage, Java knows neither this user's home nor the registry's certificate.
    let script = r#"if [ ! -d /run/blindado ]; then
            keytool -importcert -noprompt -file $SSL_CERT_FILE -keystore trust -storetype jks -storepass changeit
            export MAVEN_OPTS="-Duser.home=$HOME -Djavax.net.ssl.trustStore=$PWD/trust"
        fi
        echo "<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId><name>\${from}</name>
            <parent><groupId>example</groupId><artifactId>$P</artifactId><version>1</version></parent></project>" > pom.xml
        mvn -B ${OFFLINE:+-o} validate"#;
    uses_caches(&Desk::new(), "maven", script);
}

#[test]
fn no_token_is_in_view() {
    let desk = Desk::new();
    let search =
        format!("grep -rlsI --exclude-dir=toolchains --exclude-dir=node_modules {TOKEN} ~ | wc -l");
    assert_eq!(desk.bare(&search).ok().stdout, "7\n");
    assert_eq!(desk.caged(&[], &search).ok().stdout, "0\n");
}

#[test]
fn a_private_registry_gets_the_brokered_token_from_each_tool() {
    let desk = Desk::admitting(|request| {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("ana:{TOKEN}")));
        let forms = [TOKEN.to_owned(), format!("Bearer {TOKEN}"), basic];
        (forms.iter()).any(|form| request.header("authorization") == Some(form))
    });
    let world = &desk.net.world;
    let cargo = world.root.join("registry/cargo/config.json");
    std::fs::write(
        cargo,
        r#"{"dl": "https://a.test/crates", "auth-required": true}"#,
    )
    .unwrap();
    let script = r#"cd /tmp; set +e
        echo {} > package.json; npm install new >&2 && echo npm
        python3 -m pip install --no-input --target out new >&2 && echo pip
        uv pip install --target out old >&2 && echo uv
        go mod download example.com/new@v1.0.0 && echo go
        cargo init -q --vcs none app; cd app; echo "new = '1'" >> Cargo.toml; cargo fetch && echo cargo"#;
    assert_eq!(desk.caged(&REGISTRY, script).stdout, "");

    world.write("../token", TOKEN);
    world.configure(
        "resolve = ['a.test=127.0.0.1']
         [[network.credentials]]\nhosts = ['a.test']\nusername = 'ana'\nfrom = { file = '~/token' }\n",
    );
    let search = format!(
        "{script}; env | grep {TOKEN}; grep -rlsI --exclude-dir=toolchains --exclude-dir=node_modules {TOKEN} ~ /tmp; echo end"
    );
    desk.caged(&REGISTRY, &search)
        .prints("npm\npip\nuv\ngo\ncargo\nend\n");
}
