use super::*;
use Intent::{ForcePush, Push, PushDiscovery, Read, Send};
use Verdict::{Deny, Hold, Permit};

const SECRET: State = State {
    touched_secret: true,
    untrusted_content: false,
    private_data: false,
};

/// From `METHOD HOST/PATH`, with the path exactly as given.
fn request(line: &str, intent: Intent) -> Action {
    let (method, address) = line.split_once(' ').unwrap();
    let (host, path) = address.split_at(address.find('/').unwrap());
    Action::Request {
        endpoint: Endpoint::parse(host, 443).unwrap(),
        method: method.to_owned(),
        path: path.to_owned(),
        intent,
    }
}

fn connect(host: &str) -> Action {
    Action::Connect(Endpoint::parse(host, 443).unwrap())
}

fn by_intent(policy: &Policy, address: &str) -> [Verdict; 5] {
    [Read, Send, PushDiscovery, Push, ForcePush]
        .map(|intent| verdict(policy, request(&format!("POST {address}"), intent)))
}

#[test]
fn allowed_means_readable() {
    let owner = Owner::new();
    for (profile, allowed) in [
        ("lector", [Permit, Deny, Deny, Deny, Deny]),
        ("escritor", [Permit, Deny, Deny, Deny, Deny]),
        ("publicador", [Permit, Hold, Permit, Hold, Deny]),
    ] {
        let policy = owner.load(&format!(
            "-p {profile} --allow-host a.test --allow-send b.test"
        ));
        assert_eq!(by_intent(&policy, "a.test/x"), allowed, "{profile}");
        assert_eq!(
            by_intent(&policy, "b.test/x"),
            [Permit, Permit, Permit, Permit, Deny]
        );
        assert_eq!(by_intent(&policy, "c.test/x"), [Deny; 5], "{profile}");
        assert_eq!(verdict(&policy, connect("c.test")), Deny);
    }
    let refused = owner
        .load("")
        .decide(&request("POST a.test:8443/x", Send), &State::default());
    assert_eq!(
        (refused.rule, refused.remediation.unwrap()),
        (None, "--allow-send a.test:8443".into())
    );
}

#[test]
fn hosts_ports_and_wildcards() {
    let flags = "--allow-host *.A.test --allow-host https://ñ.test/ --allow-host b.test:8443 \
                 --tunnel db.test:5432 --resolve pinned.test=10.0.0.5";
    let policy = Owner::new().load(flags);
    for host in [
        "x.a.test",
        "y.x.a.test.:80",
        "xn--ida.test",
        "b.test:8443",
        "db.test:5432",
    ] {
        assert_eq!(verdict(&policy, connect(host)), Permit, "{host}");
    }
    for host in [
        "a.test",
        "xa.test",
        "x.a.test.evil.test",
        "x.a.test:22",
        "b.test",
        "db.test",
        "pinned.test",
    ] {
        assert_eq!(verdict(&policy, connect(host)), Deny, "{host}");
    }
    let known = [
        "b.test",
        "db.test",
        "a.test",
        "pinned.test",
        "git.example.com",
    ];
    assert_eq!(
        known.map(|host| policy.knows_host(&host.parse().unwrap())),
        [true, true, false, false, false]
    );
    let routes = ["db.test:5432", "b.test:8443"]
        .map(|host| policy.route(&Endpoint::parse(host, 1).unwrap()));
    assert_eq!(routes, [Route::Tunnel, Route::Inspect]);
    assert_eq!(
        verdict(
            &policy
                .with(&crate::policy::Grant::Host("a.test".into()))
                .unwrap(),
            connect("a.test")
        ),
        Permit
    );
}

#[test]
fn no_flag_opens_the_other_paths_of_an_agent_host() {
    let owner = Owner::new();
    for flag in [
        "--allow-host model.example.com",
        "--allow-send *.example.com",
        "--tunnel model.example.com:443",
    ] {
        let policy = owner.load(&format!("-p publicador {flag}"));
        assert_eq!(
            verdict(&policy, request("POST model.example.com/v1/messages", Send)),
            Permit
        );
        for (line, intent) in [
            ("POST model.example.com/v1/files", Send),
            ("GET model.example.com/v1/files", Read),
            ("GET model.example.com:80/v1/files", Read),
            ("GET model.example.com/v1/models/..%2ffiles", Read),
            ("DELETE model.example.com/v1/messages", Send),
        ] {
            assert_eq!(
                verdict(&policy, request(line, intent)),
                Deny,
                "{flag}: {line}"
            );
        }
        assert_eq!(
            policy.route(&policy.subject.agent_hosts[0].endpoint),
            Route::Inspect
        );
    }
    owner.configure(
        "[[rule]]\nverdict = 'permit'\nmethod = 'POST'\nurl = 'model.example.com/v1/files'",
    );
    let upload = request("POST model.example.com/v1/files", Send);
    assert_eq!(verdict(&owner.load(""), upload.clone()), Permit);
    assert_eq!(owner.load("").decide(&upload, &SECRET).verdict, Deny);
}

#[test]
fn a_remote_is_open_for_its_repository_alone() {
    let owner = Owner::new();
    let policy = owner.load("-p publicador");
    for path in ["app.git/git-receive-pack", "app/info/refs"] {
        let address = format!("git.example.com/team/{path}");
        assert_eq!(
            by_intent(&policy, &address),
            [Permit, Hold, Permit, Hold, Deny]
        );
        assert_eq!(by_intent(&owner.load(""), &address), [Deny; 5]);
    }
    for path in [
        "app2.git/info/refs",
        "app/issues",
        "app/sub.git/info/refs",
        "app.git/info/lfs/../../../b.git/info/refs",
    ] {
        assert_eq!(
            by_intent(&policy, &format!("git.example.com/team/{path}")),
            [Deny; 5],
            "{path}"
        );
    }
}

#[test]
fn a_secret_closes_all_but_the_agents_hosts() {
    let flags = "-p publicador --allow-send a.test --tunnel b.test:22 --allow-host 127.0.0.1:81";
    let policy = Owner::new().load(flags);
    for host in ["a.test", "b.test:22", "127.0.0.1:81", "git.example.com"] {
        assert_eq!(verdict(&policy, connect(host)), Permit, "{host}");
        assert_eq!(
            policy.decide(&connect(host), &SECRET).verdict,
            Deny,
            "{host}"
        );
    }
    for action in [
        connect("model.example.com"),
        request("POST model.example.com/v1/messages", Send),
    ] {
        assert_eq!(policy.decide(&action, &SECRET).verdict, Permit);
    }
}

#[test]
fn path_rules_cannot_be_dodged_by_spelling() {
    let owner = Owner::new();
    let policy = owner
        .configure(
            r#"rule = [
            { verdict = "permit", url = "a.test/public/**" },
            { verdict = "permit", host = "a.test", method = "POST", path = "/api/*/notes" },
            { verdict = "deny", url = "b.test/admin/**" },
            ]"#,
        )
        .load("--allow-host b.test");
    let get = |address: &str| verdict(&policy, request(&format!("GET {address}"), Read));
    for address in [
        "a.test/public/a%20b",
        "a.test/public/@scope%2fname",
        "b.test/administrator",
    ] {
        assert_eq!(get(address), Permit, "{address}");
    }
    for path in [
        "../x",
        "%2e%2E/x",
        "..%2fx",
        "..\\x",
        "..;/x",
        "%252e%252e/x",
        "%u002e./x",
        "%c0%ae./x",
        "a%00",
    ] {
        assert_eq!(get(&format!("a.test/public/{path}")), Deny, "{path}");
    }
    for path in [
        "admin",
        "admin/",
        "/admin/x",
        "ADMIN/x",
        "%61dmin/x",
        "admin%2fx",
        "x/../admin",
        "admin;a/x",
    ] {
        assert_eq!(get(&format!("b.test/{path}")), Deny, "{path}");
    }
    let post = |path| verdict(&policy, request(&format!("POST a.test{path}"), Send));
    assert_eq!(
        ["/api/1/notes", "/api/1%2fkeys/notes", "/public/x"].map(post),
        [Permit, Deny, Deny]
    );
}

#[test]
fn a_hold_opens_no_host_that_it_does_not_name() {
    let owner = Owner::new();
    owner.write(
        "blindado.toml",
        "[[rule]]\nverdict = 'hold'\nhost = ['evil.test', 'a.test']",
    );
    owner.configure(
        "rule = [{ verdict = 'hold', intent = 'send' }, { verdict = 'hold', host = 'named.test' }]",
    );
    let policy = owner.load("--allow-host a.test --tunnel a.test:22");
    assert_eq!(by_intent(&policy, "a.test/")[..2], [Hold, Hold]);
    assert_eq!(verdict(&policy, connect("a.test:22")), Hold);
    assert_eq!(by_intent(&policy, "named.test/")[..2], [Hold, Hold]);
    for host in ["evil.test", "other.test", "named.test:22"] {
        assert_eq!(by_intent(&policy, &format!("{host}/")), [Deny; 5], "{host}");
        assert_eq!(verdict(&policy, connect(host)), Deny, "{host}");
    }
}

#[test]
fn lector_takes_hosts_from_flags_alone() {
    let owner = Owner::new();
    owner.configure("allow_host = ['a.test']");
    assert_eq!(verdict(&owner.load(""), connect("a.test")), Permit);
    assert_eq!(verdict(&owner.load("-p lector"), connect("a.test")), Deny);
}
