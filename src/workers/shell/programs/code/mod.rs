//! Inline Python, JavaScript, Perl, Ruby, PHP, Lua and awk, judged by the calls that it makes.
//! Strings and comments that only mention a call raise nothing.

mod expressions;

use std::collections::HashMap;

use super::tokens::{self, Token};
use super::{Output, databases, network, run_child, run_script};
use crate::workers::shell::Class;
use crate::workers::shell::paths::is_local;
use crate::workers::shell::value::{
    ENVIRONMENT, FETCHED, SECRET, UNKNOWN, among, is_known, names_secret,
};
use crate::workers::shell::walk::Shell;
use expressions::{extent, line};

const JAVASCRIPTS: &str = "node nodejs tsx ts-node zx bun";
const REMOVES: &str = "rmtree unlink unlinkSync rmSync rmdirSync removeSync removedirs remove_tree \
    rm_rf rm_r rm_f remove_dir remove_entry remove_entry_secure emptyDirSync emptyDir rimraf \
    rimrafSync send2trash";
/// These remove a file only as methods of one of the modules.
const VAGUE_REMOVES: &str = "remove rm rmdir delete";
const FILE_MODULES: &str = "os fs promises fse Deno File FileUtils Dir file";
const RUNS: &str = "system popen Popen execSync execFileSync spawnSync execFile check_call \
    check_output getoutput getstatusoutput shell_exec passthru proc_open execv execvp execl execlp";
const VAGUE_RUNS: &str = "run call exec spawn execute";
const PROCESS_MODULES: &str = "subprocess sp child_process cp os pty Process Bun";
const OPENS: &str = "open Path readFile readFileSync createReadStream readTextFile readTextFileSync \
    read readlines file_get_contents readfile dotenv_values copy copyfile copyFileSync expanduser join";
const FETCHES: &str =
    "urlopen urlretrieve requests httpx fetch axios http https HTTP LWP curl_exec";
const PRINTS: &str = "print pprint log puts p pp dumps stringify print_r var_dump write";

struct Code<'a> {
    language: &'a str,
    tokens: &'a [Token<'a>],
    /// Names that were last given a plain string.
    constants: HashMap<&'a str, String>,
    /// Its addresses, and whether it gets anything from the network.
    addresses: Vec<&'a str>,
    fetches: bool,
    uses_os: bool,
    prints: String,
}

pub fn judge(shell: &mut Shell<'_>, language: &str, script: &str, stdin: &str) -> Output {
    shell.spend(4 * script.len()).then_some(())?;
    let mut tokens = tokens::split(
        script,
        match language {
            "perl" | "ruby" | "php" => &tokens::PERL,
            _ if among(language, JAVASCRIPTS) => &tokens::JAVASCRIPT,
            _ => &tokens::PYTHON,
        },
    );
    undo_renaming(&mut tokens);
    let mentions = |names| {
        tokens
            .iter()
            .filter_map(Token::word)
            .any(|word| among(word, names))
    };
    let is_address = |text: &&str| text.starts_with("http") && text.contains("://");
    let addresses: Vec<_> = tokens
        .iter()
        .filter_map(Token::text)
        .filter(is_address)
        .take(16)
        .collect();
    let mut code = Code {
        language,
        tokens: &tokens,
        constants: HashMap::new(),
        fetches: stdin.contains(FETCHED) || !addresses.is_empty() || mentions(FETCHES),
        addresses,
        uses_os: tokens.iter().filter_map(Token::text).any(|module| {
            among(
                module,
                "fs node:fs fs/promises node:fs/promises child_process",
            )
        }) || tokens.windows(3).any(|three| {
            matches!(
                three,
                [Token::Word("from"), Token::Word("os" | "subprocess"), _]
            )
        }),
        prints: if stdin.contains(FETCHED) {
            FETCHED
        } else {
            UNKNOWN
        }
        .into(),
    };
    if mentions("socket Socket TCPSocket fsockopen net")
        && mentions("dup2 pty spawn exec popen Popen")
    {
        shell.flag(Class::Send, "connects a shell to the network");
    }
    match tokens.iter().find(|token| **token != Token::Sign('\n')) {
        Some(Token::Word(first)) if !is_known(first) => code.unseen(shell, first.contains(FETCHED)),
        _ => {}
    }
    for (at, token) in tokens.iter().enumerate() {
        match token {
            Token::Word(word) if shell.spend(0) => code.word(shell, word, at),
            Token::Command(script) => drop(run_script(shell, script, "")),
            Token::Text(script) if language == "awk" && code.is_piped(at) => {
                run_script(shell, script, stdin);
            }
            // Bun, zx and execa run a template that is tagged with `$`.
            Token::Text(script)
                if matches!(tokens[..at], [.., Token::Sign('$')])
                    && among(language, JAVASCRIPTS) =>
            {
                run_script(shell, script, "");
            }
            // PHP passes a function by its name.
            Token::Text(name) if language == "php" && name == "unlink" => {
                shell.delete(&UNKNOWN.to_string())
            }
            _ => {}
        }
    }
    Some(code.prints)
}

/// Gives modules and functions that were imported under another name their own name back.
fn undo_renaming(tokens: &mut [Token<'_>]) {
    let known = |name: &str| {
        let lists = [PROCESS_MODULES, FILE_MODULES, RUNS, REMOVES, FETCHES];
        let name = name.rsplit([':', '/']).next()?;
        lists
            .into_iter()
            .flat_map(str::split_ascii_whitespace)
            .find(|entry| *entry == name)
    };
    let mut names = HashMap::new();
    for at in 0..tokens.len() {
        match &tokens[at..] {
            [Token::Word(own), Token::Word("as"), Token::Word(new), ..]
            | [
                Token::Sign('{' | ','),
                Token::Word(own),
                Token::Sign(':'),
                Token::Word(new),
                ..,
            ] => {
                names.extend(known(own).map(|own| (*new, own)));
            }
            [
                Token::Word(new),
                Token::Sign('='),
                Token::Word("require"),
                _,
                Token::Text(own),
                ..,
            ] => {
                names.extend(known(own).map(|own| (*new, own)));
            }
            [Token::Word(word), Token::Sign('(' | '.'), ..] if let Some(own) = names.get(word) => {
                tokens[at] = Token::Word(own);
            }
            _ => {}
        }
    }
}

impl<'a> Code<'a> {
    fn word(&mut self, shell: &mut Shell<'_>, word: &'a str, at: usize) {
        let after = &self.tokens[at + 1..];
        if among(word, "environ env ENV getenv") {
            return self.environment(at);
        }
        let before = self.tokens[..at].last();
        match after {
            _ if matches!(before, Some(Token::Word("def" | "function" | "sub"))) => {}
            // The function is handed to another, or renamed.
            [Token::Sign(',' | ')') | Token::Word("as"), ..]
                if self.removes(word, at)
                    && (self.owner(at).is_some() || after[0].word().is_some()) =>
            {
                shell.delete(&UNKNOWN.to_string());
            }
            [Token::Sign('='), Token::Sign('='), ..] => {}
            [Token::Sign('='), value @ ..] => {
                let value = self.first_value(line(value));
                self.constants.insert(word, value);
            }
            [Token::Sign('('), inside @ ..] => {
                self.call(shell, word, at, &inside[..extent(inside)])
            }
            // A variable, or a word in a pattern.
            [Token::Sign('/' | '|'), ..] => {}
            _ if matches!(before, Some(Token::Sign('/' | '$' | '@'))) => {}
            // These languages need no parentheses.
            _ if among(self.language, "perl ruby") => self.call(shell, word, at, line(after)),
            _ => {}
        }
    }

    fn removes(&self, name: &str, at: usize) -> bool {
        let of_files = || {
            self.owner(at)
                .map_or(self.uses_os, |owner| among(owner, FILE_MODULES))
        };
        among(name, REMOVES) || among(name, VAGUE_REMOVES) && of_files()
    }

    fn call(&mut self, shell: &mut Shell<'_>, name: &str, at: usize, arguments: &[Token<'_>]) {
        let owner = self.owner(at);
        let of = |modules| owner.map_or(self.uses_os, |owner| among(owner, modules));
        let is_code =
            owner.is_none() && (name == "eval" || name == "exec" && self.language.contains("py"));
        if self.removes(name, at) {
            let is_method = matches!(name, "unlink") && owner.is_some() && !of(FILE_MODULES);
            let path = if is_method {
                self.receiver(at)
            } else {
                self.first_value(arguments)
            };
            shell.delete(&path);
        } else if is_code {
            match arguments {
                [Token::Text(inner)] => drop(
                    shell
                        .deeper(|shell| judge(shell, self.language, inner, "").unwrap_or_default()),
                ),
                [] | [Token::Sign('{'), ..] => {}
                _ if arguments.contains(&Token::Word("open")) => {}
                _ => self.unseen(shell, self.fetches),
            }
        } else if among(name, RUNS) && owner != Some("platform")
            || among(name, VAGUE_RUNS) && of(PROCESS_MODULES)
            || name == "exec" && owner.is_none()
        {
            self.command(shell, arguments);
        } else if among(
            name,
            "execute executescript executemany query exec run raw text",
        ) {
            databases::sql(shell, &self.first_value(arguments).replace(UNKNOWN, ""));
        } else if among(name, databases::METHODS)
            || name == "delete" && owner == Some("") && arguments.is_empty()
        {
            shell.flag(Class::Database, format!("calls {name}"));
        } else if among(name, "kill killpg")
            && owner.is_none_or(|owner| among(owner, "os process Process"))
        {
            shell.flag(Class::Kill, format!("calls {name}"));
        } else if among(name, "truncate truncateSync") && (owner.is_none() || of(FILE_MODULES)) {
            shell.wipe(&self.first_value(arguments));
        } else if among(
            name,
            "terminate_instances delete_bucket delete_object delete_objects delete_db_instance delete_table delete_stack",
        ) {
            shell.flag(Class::Cloud, format!("calls {name}"));
        } else {
            self.transfer(shell, name, at, arguments);
        }
    }

    /// Calls that read or write a file, or send something.
    fn transfer(&self, shell: &mut Shell<'_>, name: &str, at: usize, arguments: &[Token<'_>]) {
        let texts = || arguments.iter().filter_map(Token::text);
        let mode = texts().nth(1).unwrap_or("r");
        if among(name, OPENS) {
            for path in texts().chain([self.first_value(arguments).as_str()]) {
                shell.touch(&path.replacen('~', &shell.context.home.to_string_lossy(), 1));
            }
        }
        if name == "open" && among(mode, "w wb a ab w+")
            || among(name, "writeFileSync writeFile file_put_contents")
        {
            let rest = self
                .tokens
                .get(at + arguments.len() + 3..)
                .unwrap_or_default();
            let unused = matches!(
                rest,
                [] | [Token::Sign('.'), Token::Word("close" | "truncate"), ..]
            );
            let path = self.first_value(arguments);
            if mode.is_empty() || name == "open" && mode.starts_with('w') && unused {
                shell.wipe(&path);
            }
            shell.write(&path);
        }
        if among(name, "write_text write_bytes")
            && matches!(arguments, [.., Token::Text(text)] if text.is_empty())
            && arguments.len() < 3
        {
            shell.wipe(&self.receiver(at));
        }
        if among(name, "rename renameSync replace move") && mode == "/dev/null" {
            shell.delete(&self.first_value(arguments));
        }
        let is_remote = |host: &str| host.contains('.') && !is_local(host);
        let dials = name == "create_connection"
            || name == "connect" && arguments.first() == Some(&Token::Sign('('));
        if dials && texts().next().is_some_and(is_remote) {
            shell.flag(Class::Send, "opens a raw connection");
        }
        let has_body = arguments
            .iter()
            .filter_map(Token::word)
            .any(|word| among(word, "data body"));
        let method = texts().find(|text| among(text, "POST PUT PATCH DELETE"));
        if among(name, "SMTP SMTP_SSL sendmail sendMail FTP") {
            shell.flag(Class::Send, format!("calls {name}"));
        } else if among(name, "post put patch delete post_form")
            && self.owner(at).is_some_and(|owner| among(owner, FETCHES))
        {
            self.send(shell, name.trim_end_matches("_form"));
        } else if among(name, "urlopen Request fetch request") && (has_body || method.is_some()) {
            self.send(shell, method.unwrap_or("POST"));
        }
    }

    fn send(&self, shell: &mut Shell<'_>, method: &str) {
        let unknown = self.addresses.is_empty().then_some(&"\0");
        for address in self.addresses.iter().chain(unknown) {
            shell.spend(address.len());
            network::request(shell, method, address, true);
        }
    }

    fn unseen(&self, shell: &mut Shell<'_>, fetched: bool) {
        if fetched {
            shell.flag(Class::DownloadAndRun, "runs what it downloads");
        } else {
            shell.flag(
                Class::Unknown,
                format!("runs {} that is only known at run time", self.language),
            );
        }
    }

    /// The arguments are one line for a shell, or the words of a command.
    fn command(&self, shell: &mut Shell<'_>, arguments: &[Token<'_>]) {
        let is_option = |token: &Token<'_>| matches!(token, Token::Sign('=' | '{'));
        let positional = match arguments.iter().position(is_option) {
            Some(at) if arguments[at] == Token::Sign('=') => &arguments[..at.saturating_sub(1)],
            Some(at) => &arguments[..at],
            None => arguments,
        };
        let words = positional.split(|token| matches!(token, Token::Sign(',' | '[' | ']')));
        let words = words.filter(|word| word.iter().any(|token| !matches!(token, Token::Sign(_))));
        let words: Vec<_> = words.map(|word| self.value(word)).collect();
        shell.spend(words.iter().map(String::len).sum());
        match &words[..] {
            [line, ..] if line.contains(' ') || words.len() == 1 => run_script(shell, line, ""),
            words => run_child(shell, words, ""),
        };
    }

    /// Notes the printing of the environment, or of a secret in it.
    fn environment(&mut self, at: usize) {
        let mut before = self.tokens[..at]
            .iter()
            .rev()
            .take(6)
            .filter_map(Token::word);
        if !before.any(|word| among(word, PRINTS))
            || self.tokens[at] == Token::Word("env") && self.owner(at).is_none()
        {
            return;
        }
        let mut after = self.tokens[at + 1..].iter().take(4);
        let name = after.find_map(|token| {
            token
                .text()
                .or(token.word().filter(|word| !among(word, "get fetch")))
        });
        match self.tokens.get(at + 1) {
            None | Some(Token::Sign(')' | ',')) => self.prints.push(ENVIRONMENT),
            _ if name.is_some_and(names_secret) => self.prints.push(SECRET),
            _ => {}
        }
    }

    /// Whether awk runs this string: `print | "sh"`, or `"date" | getline`.
    fn is_piped(&self, at: usize) -> bool {
        matches!(&self.tokens[..at], [.., other, Token::Sign('|')] if *other != Token::Sign('|'))
            || matches!(
                &self.tokens[at + 1..],
                [Token::Sign('|'), Token::Word("getline"), ..]
            )
    }
}
