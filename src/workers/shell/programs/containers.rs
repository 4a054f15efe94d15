//! Commands that run inside a container or a cluster. What removes one is in the table.

use super::{Call, Family, Output, run_child, verbs};
use crate::workers::shell::Class;
use crate::workers::shell::options::Options;
use crate::workers::shell::value::{UNKNOWN, among};
use crate::workers::shell::variables::CWD;
use crate::workers::shell::walk::Shell;

pub const FAMILY: Family = &[
    (
        "docker podman nerdctl docker-compose podman-compose finch",
        docker,
    ),
    ("kubectl oc k microk8s k3s", kubectl),
];

const VALUED: &str = "e u v w p f l h m H env env-file user volume workdir publish file name \
    network net entrypoint platform mount label hostname memory cpus add-host cap-add cap-drop \
    device pid restart gpus shm-size security-opt profile project-name project-directory context \
    host pull tmpfs ulimit";

/// Takes a step among files that are not this machine's.
pub fn elsewhere(shell: &mut Shell<'_>, step: impl FnOnce(&mut Shell<'_>) -> Output) -> Output {
    shell.apart(|shell| {
        shell.elsewhere = true;
        shell.variables.set(CWD, UNKNOWN);
        step(shell)
    })
}

fn docker(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let (_, mut rest) = Options::leading(call.args, VALUED);
    if among(rest.first()?, "compose container") {
        rest = Options::leading(&rest[1..], VALUED).1;
    }
    let (verb, rest) = rest.split_first()?;
    if verb == "cp" {
        return verbs::other(shell, call, true);
    }
    among(verb, "run exec create").then_some(())?;
    let (options, rest) = Options::leading(rest, VALUED);
    let volumes = options.values("v volume");
    let sources = volumes.iter().filter_map(|volume| volume.split(':').next());
    let mut opens_host = options.has("privileged") || options.value("pid") == Some("host");
    for source in sources {
        opens_host |= among(source, "/ /etc /root /home /dev") || source.ends_with("docker.sock");
        shell.touch(source);
    }
    if opens_host {
        shell.flag(
            Class::Privilege,
            "gives a container the run of this machine",
        );
    }
    let entry = options.value("entrypoint").map(String::from);
    let command: Vec<_> = entry
        .into_iter()
        .chain(rest.get(1..)?.iter().cloned())
        .collect();
    elsewhere(shell, |shell| run_child(shell, &command, call.stdin))
        .filter(|output| !output.is_empty())
}

fn kubectl(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let mut parts = call.args.splitn(2, |arg| arg == "--");
    let command = parts.nth(1)?;
    elsewhere(shell, |shell| run_child(shell, command, call.stdin))
}
