//! A local server has only the files, hosts and credentials that are listed for it.

use crate::client::{Client, forge_table, forge_world, install_forge, wait_for_cages};
use crate::support::{Run, Server, World, for_each_user, wait_until};

#[test]
fn a_server_sees_only_its_own_files_and_variables() {
    for_each_user(|world| {
        world.write("source.txt", "of the project");
        world.write("../listed/file", "of the list");
        world.write("../agent/file", "of the agent");
        let table = forge_table(world, "forge");
        world.configure(&format!(
            "allow_read = ['~/agent']\nenv = ['AGENT_ONLY']\n{table}allow_read = ['~/listed']\n\
             env = {{ GREETING = 'hello ${{WHO}}', FORGE_TOKEN = '${{FORGE_TOKEN}}', HOME = '/tmp' }}"
        ));
        let (home, project) = (world.home.display(), world.project.display());
        let script = format!("cat {project}/source.txt {home}/listed/file {home}/agent/file; env");
        let bare = Client::direct(world).shell(&script);
        assert!(bare.contains("of the project") && bare.contains("of the agent"));

        let mut gateway = world.blindado(&["mcp", "--name", "forge"]);
        gateway.envs([
            ("WHO", "Ada"),
            ("FORGE_TOKEN", "0123456789"),
            ("AGENT_ONLY", "1"),
        ]);
        let mut client = Client::connect(gateway);
        let seen = client.shell(&script);
        for present in [
            "of the list",
            "GREETING=hello Ada",
            "FORGE_TOKEN=**********",
        ] {
            assert!(seen.contains(present), "no {present} in {seen}");
        }
        for absent in [
            "of the project",
            "of the agent",
            "AGENT_ONLY",
            "WHO=",
            "0123456789",
        ] {
            assert!(!seen.contains(absent), "{absent} in {seen}");
        }
        assert!(
            client
                .shell("test $FORGE_TOKEN = 0123456789")
                .contains("status 0")
        );
    });
}

#[test]
fn a_credential_among_a_server_s_arguments_stays_out_of_its_results() {
    let world = World::new();
    let more = "', 'postgres://app:dbpassword1@db.test/app', '--token=${FORGE_TOKEN}']";
    let [python, script, _] = install_forge(&world);
    world.configure(&format!(
        "[mcp.servers.forge]\ncommand = '{python}'\nargs = ['{script}', '/dev/null{more}"
    ));
    let mut gateway = world.blindado(&["mcp", "--name", "forge"]);
    gateway.env("FORGE_TOKEN", "0123456789");
    let seen = Client::connect(gateway).shell("cat /proc/$PPID/cmdline");
    assert!(
        seen.contains("app:***********@db.test") && seen.contains("--token=**********"),
        "{seen}"
    );
}

#[test]
fn the_owner_s_denials_of_system_paths_and_those_of_their_profile_hold_for_a_server() {
    let world = forge_world("project = 'read'");
    world.write("diary", "text of the diary");
    let script = "cat diary; for f in /usr/bin/cmp /usr/bin/comm; do head -c 4 $f; done";
    let seen = |world: &World| {
        let seen = Client::of_forge(world).shell(script);
        (seen.matches("ELF").count(), seen.contains("text of"))
    };
    assert_eq!(seen(&world), (2, true));
    let deny = |path| {
        format!("[[rule]]\nname = 'no'\nverdict = 'deny'\naction = 'fs.read'\npath = '{path}'\n")
    };
    let profile = format!("extends = 'escritor'\n{}", deny("diary"));
    world.write("../.config/blindado/profiles/mine.toml", profile);
    world.configure(&format!(
        "profile = 'mine'\nnames.secret = ['/usr/bin/comm']\n{}{}project = 'read'",
        deny("/usr/bin/cmp"),
        forge_table(&world, "forge")
    ));
    assert_eq!(seen(&world), (0, false));
}

#[test]
fn a_server_reaches_only_its_own_hosts() {
    let world = World::new();
    let (own, agents) = (
        Server::hello("127.0.0.1:8001"),
        Server::hello("127.0.0.1:8002"),
    );
    let table = forge_table(&world, "forge");
    world.configure(&format!(
        "allow_host = ['agent.test:8002']\nresolve = ['agent.test=127.0.0.1']\nhost_port = [8002]\n\
         {table}allow_host = ['own.test:8001']\nresolve = ['own.test=127.0.0.1']"
    ));
    world
        .caged(&[], "curl -fsS agent.test:8002")
        .ok()
        .prints("hello");
    let mut client = Client::of_forge(&world);
    assert!(
        client
            .shell("curl -fsS own.test:8001")
            .contains("status 0: hello")
    );
    client.shell("curl agent.test:8002; curl 127.0.0.1:8002; curl -d x own.test:8001");
    assert_eq!((own.requests().len(), agents.requests().len()), (1, 1));
    client
        .finish()
        .says("agent.test:8002/, for the server forge")
        .says("[mcp.servers.forge]");
}

#[test]
fn what_the_owner_hides_from_the_agent_is_hidden_from_a_server_with_the_project() {
    let world = forge_world("project = 'write'\n[names]\nsecret = ['payroll.csv']");
    world.write(
        "rules",
        "deny:\n  name = no-diary\n  tool = fs.read\n  path = **/diary\n",
    );
    for name in ["notes", "payroll.csv", "diary"] {
        world.write(name, format!("text of {name}\n"));
    }
    world.commit();
    let script = "cat notes payroll.csv diary; echo x > made; echo x > .git/hooks/pre-commit";
    let mut client =
        Client::connect(world.blindado(&["mcp", "--policy", "rules", "--name", "forge"]));
    let seen = client.shell(script);
    client.finish().ok();
    assert_eq!(seen.matches("text of").count(), 1, "{seen}");
    assert!(world.exists("made") && !world.exists(".git/hooks/pre-commit"));
    assert_eq!(
        Client::direct(&world)
            .shell(script)
            .matches("text of")
            .count(),
        3
    );
    assert!(world.exists(".git/hooks/pre-commit"));
}

#[test]
fn a_path_that_the_agent_could_replace_is_not_given_to_a_server() {
    let world = forge_world("allow_read = ['data']");
    world.mkdir("data");
    let refused = world.blindado(&["mcp", "--name", "forge"]).run();
    refused.exits(2).says("is in the project");
}

#[test]
fn a_script_runs_from_the_project_and_from_the_home_with_no_configuration() {
    let world = World::new();
    let [python, script, _] = install_forge(&world);
    world.write("server.py", world.read("../forge/forge.py"));
    for (folder, script) in [
        (&*world.project, "server.py"),
        (&world.home, &script),
        ("/".as_ref(), &script),
    ] {
        let mut gateway = world.blindado(&["mcp", "--", &python, script, "/dev/null"]);
        gateway.current_dir(folder);
        assert!(Client::connect(gateway).offers("read_issue"));
    }
}

#[test]
fn a_busy_server_ends_with_its_gateway() {
    let world = forge_world("");
    let mut client = Client::of_forge(&world);
    let script = format!(
        "exec flock {} sleep 600",
        world.path("../forge/lock").display()
    );
    client.begin("shell", serde_json::json!({"script": script}));
    let is_free = || world.bare("flock -n ~/forge/lock true").status == 0;
    wait_until("the server to get busy", || !is_free());
    client.child().kill().unwrap();
    wait_until("the server to end", is_free);
    wait_for_cages(&world);
}

#[test]
fn a_servers_home_lasts_and_a_data_file_that_it_cannot_see_is_named() {
    crate::support::for_each_user(|world| {
        world.write("../notes/memory.json", "{}");
        let table = crate::client::forge_table(world, "forge");
        world.configure(&format!(
            "{table}\n[mcp.servers.forge.env]\nSTORE = '${{HOME}}/notes/memory.json'\n"
        ));
        for expected in ["1 ", "2 "] {
            let mut client = Client::of_forge(world);
            let count = client.shell("mkdir -p ~/.local/share; echo x >> ~/.local/share/store; wc -l ~/.local/share/store");
            assert!(count.contains(expected), "{count}");
            client
                .finish()
                .says("notes/memory.json, which its cage does not show");
        }
        assert!(!world.exists("../.local/share/store"));
    });
}
