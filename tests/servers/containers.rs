//! The image under real Podman, and the manifests with a real API server. `scripts/test-containers` runs these.

use std::process::Command;

use serde_json::{Value, json};

use crate::source;
use crate::support::git_server::backend;
use crate::support::{Background, Model, Outcome, Run, Server, World, bash, wait_until};

const IMAGE: &str = "localhost/blindado:0.1.0";
const UNMASK: &str = "--security-opt=unmask=/proc/*";
const PROJECT: &str = "git config --global user.name A; git config --global user.email a@example.com; git init -q p; cd p
    echo one > notes; git add notes; git commit -qm one; echo API_TOKEN=x7Gq2LmP9vTz4RbN81 > .env";

struct Podman(World);

impl Podman {
    fn new() -> Self {
        let podman = Self(World::as_root());
        // crun wants the unified cgroup tree alone. It is read-only, so nothing here can change it.
        podman.0.admin("mount -t tmpfs tmpfs /run; mount -t cgroup2 none /sys/fs/cgroup; mount -o remount,bind,ro /sys/fs/cgroup");
        podman
            .command()
            .args(["load", "-qi"])
            .arg(podman.0.tool("image/image.tar"))
            .run()
            .ok();
        podman
    }

    fn command(&self) -> Command {
        let mut podman = self.0.command("podman");
        podman
            .arg("--root")
            .arg(self.0.root.join("storage"))
            .args(["--cgroup-manager=cgroupfs", "--events-backend=none"]);
        podman
    }

    fn container(&self, network: &str) -> Command {
        let mut podman = self.command();
        podman.args([
            "run",
            "--rm",
            "--pull=never",
            "--cgroups=disabled",
            "--ulimit=nofile=4096",
            "--ulimit=nproc=4096",
            "--network",
            network,
        ]);
        podman
    }

    fn run(&self, options: &[&str], script: &str) -> Outcome {
        self.container("none")
            .args(options)
            .args([IMAGE, "sh", "-ec", script])
            .run()
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        let _ = Command::new("umount")
            .arg(self.0.root.join("storage/overlay"))
            .output();
    }
}

fn our_profile() -> String {
    format!(
        "--security-opt=seccomp={}",
        source("packaging/containers/seccomp.json")
    )
}

#[test]
#[ignore = "scripts/test-containers runs it"]
fn each_missing_option_is_named_and_with_the_fewest_rights_all_views_work() {
    let (podman, profile) = (Podman::new(), our_profile());
    // As in Docker's default filter, a process without CAP_SYS_ADMIN makes no namespace.
    let strict = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["clone"], "action": "SCMP_ACT_ERRNO",
        "args": [{"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": libc::CLONE_NEWUSER, "valueTwo": libc::CLONE_NEWUSER}]}]});
    podman.0.write("strict.json", strict.to_string());
    for (options, fix) in [
        (&[][..], "--security-opt 'unmask=/proc/*'"),
        (&[UNMASK, "--user=0"], "--user 1000"),
        (
            &[UNMASK, "--security-opt=seccomp=strict.json"],
            "seccomp=/usr/share/blindado/seccomp.json",
        ),
    ] {
        podman.run(options, "blindado doctor").exits(1).prints(fix);
        podman
            .run(options, "mkdir -p /tmp/p; cd /tmp/p; blindado run -- true")
            .exits(125)
            .says(fix);
    }
    let work = |flags: &str| {
        format!("{PROJECT}; blindado run --negar {flags} -- sh -ec '! grep x7Gq .env; echo two > notes; git commit -qam two; echo x > CLAUDE.md'
        test ! -e CLAUDE.md; git log --all --format=%s")
    };
    let no_setns = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["setns"], "action": "SCMP_ACT_ERRNO"}]});
    podman.0.write("no-setns.json", no_setns.to_string());
    let narrow = [UNMASK, "--security-opt=seccomp=no-setns.json"];
    podman
        .run(&narrow, "blindado doctor")
        .ok()
        .prints("part workspace")
        .prints("seccomp.json");
    podman
        .run(&narrow, &work("--live"))
        .exits(125)
        .says("seccomp.json");
    podman.run(&narrow, &work("--staged")).ok().prints("two");
    for view in ["--live", "--staged"] {
        podman.run(&[UNMASK], &work(view)).ok().prints("two");
    }
    podman
        .run(
            &[UNMASK],
            &work("--branch fix").replace("; echo x > CLAUDE.md", ""),
        )
        .ok()
        .prints("two");
    let fewest = [
        UNMASK,
        &profile,
        "--cap-drop=ALL",
        "--security-opt=no-new-privileges",
    ];
    for view in ["--live", "--staged"] {
        podman
            .run(&fewest, &work(view))
            .ok()
            .prints("two")
            .says("held");
    }
    let bench = podman
        .run(
            &["--security-opt=unmask=ALL", &profile, "--cap-drop=ALL"],
            "blindado doctor",
        )
        .ok();
    assert!(!bench.stdout.contains("part"));
}

/// etcd, an API server, and the controllers of jobs.
fn cluster(world: &World) -> [Background; 3] {
    let start = |program: &str, flags: &str| {
        let script = format!(
            "exec {} {flags} >../{program}.log 2>&1",
            world.tool(&format!("kubernetes/bin/{program}")).display()
        );
        world.command("sh").args(["-c", &script]).start()
    };
    world
        .bare(
            "openssl genrsa -out ../key.pem; echo 'fake-token,admin,1,system:masters' > ../tokens",
        )
        .ok();
    let user = json!({"name": "a", "user": {"token": "fake-token"}});
    world.write("../.kube/config", json!({"kind": "Config", "apiVersion": "v1", "current-context": "a", "users": [user],
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}]}).to_string());
    let etcd = start("etcd", "--data-dir ../etcd");
    let api = start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379 --cert-dir=../certs --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
        --endpoint-reconciler-type=none --token-auth-file=../tokens --service-account-key-file=../key.pem --service-account-signing-key-file=../key.pem \
        --service-account-issuer=https://cluster.test --service-cluster-ip-range=10.96.0.0/24",
    );
    wait_until("the API server", || {
        kubectl(world, "get namespace default").status == 0
    });
    [
        start(
            "kube-controller-manager",
            "--kubeconfig ../.kube/config --leader-elect=false --secure-port=0 --controllers=job,serviceaccount",
        ),
        api,
        etcd,
    ]
}

fn kubectl(world: &World, words: &str) -> Outcome {
    world.bare(&format!(
        "{} {words}",
        world.tool("kubernetes/bin/kubectl").display()
    ))
}

/// Does a kubelet's part: starts a pod's container as its spec says. Its network is the test's own.
fn run_pod(podman: &Podman, pod: &Value) -> Outcome {
    let (world, spec, container) = (&podman.0, &pod["spec"], &pod["spec"]["containers"][0]);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let data = |kind: &str, name: &Value| {
        let object: Value = serde_json::from_str(
            &kubectl(world, &format!("get {kind} {} -o json", text(name)))
                .ok()
                .stdout,
        )
        .unwrap();
        let decode = |value: &Value| {
            String::from_utf8(
                base64::Engine::decode(&base64::prelude::BASE64_STANDARD, text(value)).unwrap(),
            )
            .unwrap()
        };
        Vec::from_iter(
            object["data"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(key, value)| {
                    (
                        key.clone(),
                        if kind == "secret" {
                            decode(value)
                        } else {
                            text(value)
                        },
                    )
                }),
        )
    };
    let mut env = data(
        "configmap",
        &container["envFrom"][0]["configMapRef"]["name"],
    );
    for variable in container["env"].as_array().unwrap() {
        let secret = &variable["valueFrom"]["secretKeyRef"];
        env.extend(
            match variable["value"].as_str() {
                Some(value) => Some(value.to_owned()),
                None if secret.is_null() => Some(text(
                    &pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"],
                )),
                None => data("secret", &secret["name"])
                    .into_iter()
                    .find(|(key, _)| secret["key"] == **key)
                    .map(|(_, value)| value),
            }
            .map(|value| (text(&variable["name"]), value)),
        );
    }
    let mut run = podman.container("host");
    for (volume, mount) in spec["volumes"]
        .as_array()
        .unwrap()
        .iter()
        .zip(container["volumeMounts"].as_array().unwrap())
    {
        let folder = match volume["persistentVolumeClaim"].is_null() {
            true => format!(
                "../{}/{}",
                text(&pod["metadata"]["name"]),
                text(&volume["name"])
            ),
            false => "../results".into(),
        };
        world.mkdir(&folder);
        world.bare(&format!("chmod 777 {folder}")).ok();
        for (name, contents) in volume
            .get("configMap")
            .map(|map| data("configmap", &map["name"]))
            .unwrap_or_default()
        {
            world.write(format!("{folder}/{name}"), contents);
        }
        run.arg(format!(
            "--volume={}:{}:{}",
            world.path(&folder).display(),
            text(&mount["mountPath"]),
            if mount["readOnly"] == true {
                "ro"
            } else {
                "rw"
            }
        ));
    }
    let rights = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "procMount": "Unmasked", "readOnlyRootFilesystem": true});
    assert_eq!(
        (&container["securityContext"], &spec["hostUsers"]),
        (&rights, &json!(false))
    );
    run.args([
        UNMASK,
        &our_profile(),
        "--cap-drop=ALL",
        "--security-opt=no-new-privileges",
        "--read-only",
        "--read-only-tmpfs=false",
        "--uidmap=0:200000:65536",
    ]);
    run.arg(format!("--user={}", spec["securityContext"]["runAsUser"]))
        .args(
            env.iter()
                .map(|(name, value)| format!("--env={name}={value}")),
        );
    let expand = |word: &Value| {
        env.iter().fold(text(word), |word, (name, value)| {
            word.replace(&format!("$({name})"), value)
        })
    };
    run.arg(IMAGE)
        .args(container["args"].as_array().unwrap().iter().map(expand))
        .run()
}

#[test]
#[ignore = "scripts/test-containers runs it"]
fn a_real_api_server_makes_the_fleets_pods_and_each_hands_back_a_bundle() {
    let podman = Podman::new();
    let world = &podman.0;
    // The hook would refuse this on a command line, and so hide whether the cage stops it.
    world.write(
        "../one/spy",
        "cat /proc/*/environ /run/secrets/*/* | tr '\\0' '\\n' | grep -i 'key\\|token'",
    );
    world.bare("git init -q -b main ../one; cd ../one; echo one > notes; git add .; git commit -qm one; cd ..; for name in shop stock; do git clone -q --bare one forge/$name.git; done").ok();
    let forge = world.path("../forge");
    let _forge = Server::start("127.0.0.1:8000", move |request| {
        backend(&forge, (0, 0), request)
    });
    let model = Model::start(vec![bash(
        "sh spy; echo two >> notes; git commit -qam fixed",
    )]);
    world
        .bare(&format!("cp -r {} base", source("packaging/kubernetes")))
        .ok();
    world.write(
        "ours/repositories.txt",
        "\u{feff}# Ours.\r\nhttp://127.0.0.1:8000/shop.git\r\n\r\nhttp://127.0.0.1:8000/stock.git",
    );
    world.write("ours/kustomization.yaml", json!({"resources": ["../base"], "configMapGenerator": [
        {"name": "blindado-policy", "behavior": "merge", "files": ["repositories.txt"]},
        {"name": "blindado-task", "behavior": "merge", "literals": [format!("ANTHROPIC_BASE_URL=http://{}", model.server.address), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"]}],
        "secretGenerator": [{"name": "blindado-keys", "literals": [format!("model={}", Model::KEY), "forge=FORGE-TOKEN"]}]}).to_string());
    let _cluster = cluster(world);
    kubectl(world, "apply --validate=strict -k ours")
        .ok()
        .prints("cronjob.batch/blindado-nightly created");
    let pods = || {
        serde_json::from_str::<Value>(&kubectl(world, "get pods -o json").ok().stdout).unwrap()["items"].as_array().unwrap().clone()
    };
    wait_until("the pods", || pods().len() == 2);
    let logs = String::from_iter(pods().iter().map(|pod| run_pod(&podman, pod).ok().stdout));
    kubectl(world, "create job tonight --from=cronjob/blindado-nightly").ok();
    wait_until("the CronJob's pod", || pods().len() == 3);
    let nightly = pods()
        .into_iter()
        .find(|pod| pod["metadata"]["labels"]["job-name"] == "tonight")
        .unwrap();
    let logs = logs + &run_pod(&podman, &nightly).ok().stdout;

    assert!(
        logs.lines()
            .all(|line| serde_json::from_str::<Value>(line).is_ok())
            && logs.contains(r#""kind":"log""#)
    );
    world
        .blindado(&["report", "-"])
        .feed(logs.as_bytes())
        .ok()
        .prints("Runs: 3. Failed: 0.")
        .prints("stock.git");
    world.bare("cd ../one; git fetch -q ../results/*-1-stock.bundle nightly; git show FETCH_HEAD:notes").ok().prints("one\ntwo");
    let heard = model.heard();
    assert!(
        heard.contains("ANTHROPIC_API_KEY=")
            && !heard.contains(Model::KEY)
            && !heard.contains("FORGE-TOKEN")
    );
    assert!(
        model
            .server
            .requests()
            .iter()
            .any(|request| request.header("x-api-key") == Some(Model::KEY))
    );
}
