//! Follows a script as a shell would, without running it. Each step returns what it would print.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use super::syntax::{
    self, Chain, Command, DEPTH_LIMIT, Kind, Part, Pipeline, Redirect, Script, Word,
};
use super::value::{ENVIRONMENT, SECRET, UNKNOWN, among, shown};
use super::variables::{ARGUMENTS, CWD, Variables};
use super::{Accesses, Analysis, Class, Context, Finding, Target};

/// Bytes that one analysis may handle, however loops and variables multiply them.
const FUEL: usize = 48 << 20;
/// What a step costs beyond its bytes.
const STEP: usize = 48;
/// The most findings of one class, and the most characters in each.
const FINDING_LIMIT: usize = 16;
const PHRASE_LIMIT: usize = 160;

pub struct Shell<'a> {
    pub context: &'a Context<'a>,
    pub variables: Variables,
    pub functions: HashMap<String, Rc<Command>>,
    pub aliases: HashMap<String, String>,
    /// What the command itself has written, by path.
    pub files: HashMap<PathBuf, String>,
    /// The name of the file that was read last, which tells what a stream may hold.
    pub last_read: String,
    /// A downloaded archive was unpacked, so any file may have come from it.
    pub unpacked: bool,
    /// Paths are those of a container or of another machine.
    pub elsewhere: bool,
    pub reads: BTreeSet<PathBuf>,
    pub writes: BTreeSet<PathBuf>,
    pub deletes: BTreeSet<PathBuf>,
    pub uncollapsed: Accesses,
    commands: Vec<String>,
    findings: Vec<Finding>,
    running: Vec<String>,
    piped: bool,
    depth: usize,
    fuel: usize,
}

impl<'a> Shell<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        let mut variables = Variables::default();
        variables.set(CWD, context.cwd.to_string_lossy());
        variables.set("HOME", context.home.to_string_lossy());
        Self {
            context,
            variables,
            functions: HashMap::new(),
            aliases: HashMap::new(),
            files: HashMap::new(),
            last_read: String::new(),
            unpacked: false,
            elsewhere: false,
            reads: BTreeSet::new(),
            writes: BTreeSet::new(),
            deletes: BTreeSet::new(),
            uncollapsed: Accesses::default(),
            commands: Vec::new(),
            findings: Vec::new(),
            running: Vec::new(),
            piped: false,
            depth: 0,
            fuel: FUEL,
        }
    }

    pub fn finish(mut self) -> Analysis {
        if self.fuel == 0 {
            self.flag(Class::TooLarge, "nests or expands too far to be checked");
        }
        let mut seen = HashSet::new();
        let distinct = self.commands.iter().filter(|line| seen.insert(*line));
        Analysis {
            commands: distinct.map(|line| shown(line)).collect(),
            findings: self.findings,
            reads: self.reads.into_iter().collect(),
            writes: self.writes.into_iter().collect(),
            deletes: self.deletes.into_iter().collect(),
            uncollapsed: self.uncollapsed,
        }
    }

    pub fn flag(&mut self, class: Class, what: impl AsRef<str>) {
        self.flag_target(class, what.as_ref(), Target::Unknown);
    }

    pub fn flag_target(&mut self, class: Class, what: &str, target: Target) {
        let alike = self.findings.iter().filter(|found| found.class == class);
        let alike = alike.count();
        // The last place is kept for a finding with no target, which no policy can excuse.
        let target = match target {
            _ if alike + 1 < FINDING_LIMIT => target,
            Target::ListedPaths => return,
            _ => Target::Unknown,
        };
        let finding = Finding {
            class,
            what: shown(&what[..what.floor_char_boundary(PHRASE_LIMIT)]),
            target,
        };
        if alike < FINDING_LIMIT && !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    /// Flags secrets in output that reaches the model or a file.
    pub fn reveal(&mut self, output: &str) {
        if output.contains(SECRET) {
            self.flag(Class::Secret, "prints a variable that holds a secret");
        } else if output.contains(ENVIRONMENT) {
            self.flag(Class::Secret, "prints the environment, with its secrets");
        }
    }

    pub fn note_command(&mut self, line: String) {
        self.commands.push(line);
    }

    /// Uses up fuel for some bytes. False once none is left, and the analysis must stop.
    pub fn spend(&mut self, bytes: usize) -> bool {
        self.fuel = self.fuel.saturating_sub(bytes.saturating_add(STEP));
        self.fuel > 0
    }

    pub fn deeper(&mut self, step: impl FnOnce(&mut Self) -> String) -> String {
        if self.depth >= 2 * DEPTH_LIMIT {
            self.fuel = 0;
        }
        if self.fuel == 0 {
            return String::new();
        }
        self.depth += 1;
        let output = step(self);
        self.depth -= 1;
        self.fuel = self.fuel.saturating_sub(output.len());
        output
    }

    /// Takes a step whose variables and working folder do not outlive it.
    pub fn apart<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        let (mark, elsewhere) = (self.variables.mark(), self.elsewhere);
        let output = step(self);
        self.variables.undo(mark);
        self.elsewhere = elsewhere;
        output
    }

    pub fn run_text(&mut self, text: &str, stdin: &str) -> String {
        if !self.spend(4 * text.len()) {
            return String::new();
        }
        let (script, error) = syntax::parse(text);
        let output = self.script(&script, stdin);
        match error {
            Some(syntax::Error::Syntax) => self.flag(Class::Unknown, "cannot be parsed"),
            Some(syntax::Error::TooLarge) => self.fuel = 0,
            None => {}
        }
        output
    }

    pub fn script(&mut self, script: &Script, stdin: &str) -> String {
        let run = |chain: &Chain| match chain.background {
            true => self.apart(|shell| shell.chain(chain, stdin)),
            false => self.chain(chain, stdin),
        };
        script.iter().map(run).collect()
    }

    /// A command is taken to succeed, unless it is a test.
    fn chain(&mut self, chain: &Chain, stdin: &str) -> String {
        let start = self.variables.get(CWD).cloned();
        let (mut output, mut unsure) = (String::new(), None);
        for pipeline in &chain.pipelines {
            if pipeline.on_failure {
                unsure.get_or_insert(self.variables.mark());
            }
            output += &if pipeline.on_failure && self.variables.get(CWD) != start.as_ref() {
                self.apart(|shell| {
                    shell.variables.set(CWD, UNKNOWN);
                    shell.pipeline(pipeline, stdin)
                })
            } else {
                self.pipeline(pipeline, stdin)
            };
            if pipeline.commands.last().is_some_and(is_test) {
                unsure.get_or_insert(self.variables.mark());
            }
        }
        if let Some(mark) = unsure {
            self.variables.doubt(mark);
        }
        output
    }

    fn pipeline(&mut self, pipeline: &Pipeline, stdin: &str) -> String {
        if let [only] = &pipeline.commands[..] {
            return self.command(only, stdin);
        }
        let was_piped = std::mem::replace(&mut self.piped, true);
        let mut stream: Option<String> = None;
        for command in &pipeline.commands {
            let input = stream.as_deref().unwrap_or(stdin);
            stream = Some(self.apart(|shell| shell.command(command, input)));
        }
        self.piped = was_piped;
        stream.unwrap_or_default()
    }

    fn command(&mut self, command: &Command, stdin: &str) -> String {
        self.deeper(|shell| {
            let input = shell.redirected_input(&command.redirects);
            let stdin = input.as_deref().unwrap_or(stdin);
            shell.spend(stdin.len());
            let output = shell.kind(&command.kind, stdin);
            shell.redirect_output(&command.redirects, output)
        })
    }

    fn redirected_input(&mut self, redirects: &[Redirect]) -> Option<String> {
        let mut input = None;
        for redirect in redirects {
            match redirect {
                Redirect::Read(source) => {
                    let source = self.text_of(source);
                    input = Some(self.read(&source));
                }
                Redirect::Text(body) => input = body.get().map(|body| self.text_of(body)),
                Redirect::Write { .. } => {}
            }
        }
        input
    }

    fn redirect_output(&mut self, redirects: &[Redirect], mut output: String) -> String {
        for redirect in redirects {
            if let Redirect::Write {
                target,
                stdout,
                append,
            } = redirect
            {
                let target = self.text_of(target);
                if !stdout {
                    self.write(&target);
                } else if !among(&target, "/dev/stdout /dev/stderr /dev/tty") {
                    self.store(&target, std::mem::take(&mut output), *append);
                }
            }
        }
        output
    }

    fn kind(&mut self, kind: &Kind, stdin: &str) -> String {
        match kind {
            Kind::Simple(assignments, words) => self.simple(assignments, words, stdin),
            Kind::Group(script) => self.script(script, stdin),
            Kind::Subshell(script) => self.apart(|shell| shell.script(script, stdin)),
            Kind::Branches(words, branches) => {
                self.fields(words);
                let run = |branch| {
                    let mark = self.variables.mark();
                    let output = self.script(branch, stdin);
                    self.variables.doubt(mark);
                    output
                };
                branches.iter().map(run).collect()
            }
            Kind::For(name, words, body) => self.for_loop(name, words, body, stdin),
            Kind::Test(words) => {
                self.fields(words);
                String::new()
            }
            Kind::Function(name, body) => {
                self.spend(name.len());
                self.functions.insert(name.clone(), Rc::clone(body));
                String::new()
            }
        }
    }

    fn for_loop(&mut self, name: &str, words: &[Word], body: &Script, stdin: &str) -> String {
        let mut items = self.fields(words);
        if items.is_empty() {
            items.push(UNKNOWN.into());
        }
        let mut output = String::new();
        for item in items {
            if !self.spend(name.len()) {
                break;
            }
            self.variables.set(name, item);
            output += &self.script(body, stdin);
        }
        output
    }

    pub fn call_function(&mut self, words: &[String], stdin: &str) -> Option<String> {
        let (name, args) = words.split_first()?;
        let body = Rc::clone(self.functions.get(name)?);
        if self.running.contains(name) {
            if self.piped {
                self.flag(Class::System, "starts processes without end");
            }
            return None;
        }
        let outer = self.variables.get(ARGUMENTS).cloned();
        self.variables.set_all(ARGUMENTS, args.into());
        self.running.push(name.clone());
        let output = self.command(&body, stdin);
        self.running.pop();
        let outer = outer.unwrap_or_else(|| [UNKNOWN.into()].into());
        self.variables.set_all(ARGUMENTS, outer);
        Some(output)
    }
}

fn is_test(command: &Command) -> bool {
    match &command.kind {
        Kind::Simple(_, words) => matches!(words.first().map(Vec::as_slice),
            Some([Part::Bare(name)]) if among(name, "[ test false grep command which")),
        _ => true,
    }
}
