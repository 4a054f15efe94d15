//! A client that speaks JSON-RPC line by line, and the scripted server that it talks to.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Background, Outcome, Run, World};

/// Puts the scripted server in ~/forge, where it also notes what it receives. Returns its command.
pub fn install_forge(world: &World) -> [String; 3] {
    world.write("../forge/forge.py", include_str!("fixtures/forge.py"));
    world.write("../forge/received", "");
    let path = |name| world.home.join("forge").join(name).display().to_string();
    [
        "/usr/bin/python3".into(),
        path("forge.py"),
        path("received"),
    ]
}

/// The `[mcp.servers.NAME]` table of the scripted server; more keys can follow it.
pub fn forge_table(world: &World, name: &str) -> String {
    let [python, script, received] = install_forge(world);
    format!(
        "[mcp.servers.{name}]\ncommand = {python:?}\nargs = [{script:?}, {received:?}]\n\
         allow_write = [\"~/forge\"]\n"
    )
}

/// A world whose configuration has the server `forge`, and then `more`.
pub fn forge_world(more: &str) -> World {
    let world = World::new();
    world.configure(&(forge_table(&world, "forge") + more));
    world
}

pub fn received(world: &World) -> String {
    world.read("../forge/received")
}

#[track_caller]
pub fn text(response: &Value) -> &str {
    let text = response["result"]["content"][0]["text"].as_str();
    text.unwrap_or_else(|| panic!("no text in {response}"))
}

#[track_caller]
pub fn assert_done(response: &Value) {
    assert!(text(response).contains(" is done"), "{response}");
}

#[track_caller]
pub fn assert_refused(response: &Value, reason: &str) {
    assert_eq!(response["result"]["isError"], true, "{response}");
    assert!(text(response).contains(reason), "{response}");
}

pub struct Client {
    /// Taken when it has ended.
    process: Option<Background>,
    lines: Receiver<String>,
    next_id: u32,
    /// The result of `initialize`.
    pub hello: Value,
}

impl Client {
    /// Connects to `forge` through the gateway.
    pub fn of_forge(world: &World) -> Self {
        Self::connect(world.blindado(&["mcp", "--name", "forge"]))
    }

    /// Connects to the scripted server with nothing in between: the control.
    pub fn direct(world: &World) -> Self {
        let [python, args @ ..] = install_forge(world);
        let mut command = world.command(python);
        command.args(args);
        Self::connect(command)
    }

    pub fn connect(command: Command) -> Self {
        let mut client = Self::start(command);
        let info = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info});
        client.hello = client.ask("initialize", hello)["result"].take();
        assert!(client.hello.is_object(), "{:#?}", client.finish());
        client.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        client
    }

    pub fn start(mut command: Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).start();
        let output = BufReader::new(process.child().stdout.take().unwrap());
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            output
                .lines()
                .try_for_each(|line| sender.send(line.unwrap()))
        });
        Self {
            process: Some(process),
            lines,
            next_id: 1000,
            hello: Value::Null,
        }
    }

    pub fn send(&mut self, line: impl AsRef<[u8]>) {
        // A gateway that has ended shows in the next read, with its stderr.
        let input = self.child().stdin.as_mut().unwrap();
        let _ = input.write_all(&[line.as_ref(), b"\n"].concat());
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let line = self.lines.recv_timeout(Duration::from_secs(90));
        line.unwrap_or_else(|error| {
            let _ = self.child().kill();
            let stderr = std::io::read_to_string(self.child().stderr.take().unwrap());
            panic!("no message ({error}); stderr:\n{}", stderr.unwrap())
        })
    }

    #[track_caller]
    pub fn next(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    /// Sends a request, and returns its id.
    pub fn request(&mut self, method: &str, params: Value) -> u32 {
        self.next_id += 1;
        let id = self.next_id;
        self.send(
            json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string(),
        );
        id
    }

    /// The next response, which must be the one to `id`.
    #[track_caller]
    pub fn response(&mut self, id: u32) -> Value {
        loop {
            let message = self.next();
            if message.get("method").is_none() {
                assert_eq!(message["id"], id, "{message}");
                return message;
            }
        }
    }

    #[track_caller]
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params);
        self.response(id)
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) -> u32 {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        self.response(id)
    }

    /// What a script prints in the server's cage, after `status N: `.
    pub fn shell(&mut self, script: &str) -> String {
        text(&self.call("shell", json!({"script": script}))).to_owned()
    }

    /// The names on all pages of the list.
    pub fn tools(&mut self) -> Vec<String> {
        let (mut names, mut params) = (Vec::new(), json!({}));
        loop {
            let page = self.ask("tools/list", params)["result"].take();
            let tools = page["tools"].as_array().unwrap().iter();
            names.extend(tools.map(|tool| tool["name"].as_str().unwrap().to_owned()));
            match page.get("nextCursor") {
                Some(cursor) => params = json!({"cursor": cursor}),
                None => return names,
            }
        }
    }

    pub fn offers(&mut self, tool: &str) -> bool {
        self.tools().iter().any(|name| name == tool)
    }

    pub fn child(&mut self) -> &mut Child {
        self.process.as_mut().unwrap().child()
    }

    /// Closes the gateway's input, and waits for its end.
    pub fn finish(mut self) -> Outcome {
        self.process.take().unwrap().finish()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some(process) = self.process.take().filter(|_| !std::thread::panicking()) {
            process.finish();
        }
    }
}

/// A server's cage outlasts a gateway that was cut off, by a moment.
pub fn wait_for_cages(world: &World) {
    world
        .bare("for run in ~/.local/state/blindado/projects/*/runs/*; do flock $run true; done")
        .ok();
}
