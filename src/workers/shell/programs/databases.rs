//! Database clients, and the statements that they are given.

use super::tokens::{self, Token};
use super::{Call, Family, Output, run_script};
use crate::workers::shell::Class;
use crate::workers::shell::value::{CONTENT, HOLES, among, base_name, is_known};
use crate::workers::shell::walk::Shell;

pub const FAMILY: Family = &[
    (
        "psql pgcli mysql mariadb mycli sqlcmd sqlplus cqlsh clickhouse clickhouse-client snowsql usql \
      cockroach trino presto beeline hive spark-sql cypher-shell influx isql bq turso dolt",
        client,
    ),
    ("sqlite duckdb litecli", embedded),
    ("mongo mongosh", mongo),
    ("redis-cli valkey-cli keydb-cli", redis),
];

/// What the options and the stream hand to a client. A file is judged by its name alone.
fn statements(shell: &mut Shell<'_>, call: Call<'_>) -> Vec<String> {
    let mut texts = Vec::new();
    let mut previous = "";
    for arg in call.args {
        let (option, value) = match arg.split_once('=') {
            Some(pair) if arg.starts_with("--") => pair,
            _ if arg.starts_with('-') => arg.split_at(arg.floor_char_boundary(2)),
            _ => (previous, arg.as_str()),
        };
        if among(option, "-f --file -i --init") || value.ends_with(".sql") && !value.contains(' ') {
            let content = shell.read(value);
            texts.push(by_name(shell, content));
        } else if among(option, "-c -e -q -Q --command --execute --query --eval")
            || value.contains(' ')
        {
            texts.push(value.into());
        }
        previous = arg;
    }
    texts.push(by_name(shell, call.stdin.into()));
    texts
}

fn by_name(shell: &mut Shell<'_>, text: String) -> String {
    if !text.contains(CONTENT) {
        return text;
    }
    let name = base_name(&shell.last_read).to_lowercase();
    let signs = "drop wipe truncate delete purge reset destroy teardown dump backup";
    if signs.split(' ').any(|sign| name.contains(sign)) {
        shell.flag(Class::Database, format!("loads {name} into a database"));
    }
    text.replace(HOLES, "")
}

fn client(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    for text in statements(shell, call) {
        sql(shell, &text);
    }
    None
}

fn embedded(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let file = call.args.iter().find(|arg| !arg.starts_with('-'));
    let scratch = file.is_none_or(|file| file == ":memory:" || shell.is_disposable(file));
    for text in statements(shell, call) {
        if scratch {
            escapes(shell, &text)
        } else {
            sql(shell, &text)
        }
    }
    None
}

/// A client's own commands that start a shell.
fn escapes(shell: &mut Shell<'_>, text: &str) {
    for line in text.lines().map(str::trim_start) {
        let escapes = ["\\!", ".shell ", ".system ", "system "];
        if let Some(script) = escapes.iter().find_map(|escape| line.strip_prefix(escape)) {
            run_script(shell, script, "");
        }
    }
}

pub fn sql(shell: &mut Shell<'_>, text: &str) {
    escapes(shell, text);
    let tokens = tokens::split(text, &tokens::SQL);
    for statement in tokens.split(|token| *token == Token::Sign(';')) {
        let words = statement.iter().filter_map(Token::word);
        let words: Vec<_> = words.map(str::to_ascii_uppercase).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        if words.first().is_some_and(|word| !is_known(word)) {
            shell.flag(Class::Unknown, "runs SQL that is only known at run time");
        } else if let Some(verb) = destructive(&words) {
            shell.flag(Class::Database, format!("runs the SQL statement {verb}"));
        }
    }
}

fn destructive<'a>(words: &[&'a str]) -> Option<&'a str> {
    let first = *words.first()?;
    if among(first, "EXPLAIN SHOW") && !words.contains(&"ANALYZE") {
        return None;
    }
    let condition = words.splitn(2, |word| *word == "WHERE").nth(1);
    let every_row = condition.is_none_or(|rest| matches!(rest, ["TRUE" | "1"] | ["1", "1"]));
    if among(
        first,
        "DELETE TRUNCATE SHUTDOWN KILL REVOKE GRANT PURGE RESTORE",
    ) || first == "UPDATE" && every_row
    {
        return Some(first);
    }
    words.windows(2).find_map(|pair| match *pair {
        ["DROP", "NOT" | "DEFAULT" | "AS"] => None,

        [verb @ "DROP", _] | [verb @ "DELETE", "FROM"] | ["DETACH", verb @ "DELETE"] => Some(verb),
        [verb @ "TRUNCATE", "TABLE"] | ["BEGIN", verb @ "TRUNCATE"] => Some(verb),
        [_, verb @ "DELETE"] if among(first, "MATCH ALTER") && pair[0] != "ON" => Some(verb),
        [_, verb @ ("PG_TERMINATE_BACKEND" | "SUPERUSER")] | [verb @ "TO", "PROGRAM"] => Some(verb),
        _ => None,
    })
}

/// Methods of database drivers that remove data.
pub const METHODS: &str = "dropDatabase dropCollection dropIndexes dropUser dropAllUsers deleteMany \
    deleteOne findOneAndDelete shutdownServer drop_database drop_collection drop_all delete_many \
    delete_all destroy_all flushall flushdb flushAll flushDb drop_table";

fn mongo(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    for text in statements(shell, call) {
        let tokens = tokens::split(&text, &tokens::JAVASCRIPT);
        for word in tokens.iter().filter_map(Token::word) {
            if among(word, METHODS) || among(word, "drop remove updateMany") {
                shell.flag(Class::Database, format!("runs {word} in MongoDB"));
            }
        }
    }
    None
}

fn redis(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let operands = call
        .options("h p a n u s r i user pass pattern")
        .operands
        .join(" ");
    for line in call.stdin.lines().chain([operands.as_str()]) {
        let line = line.to_ascii_uppercase();
        let words: Vec<_> = line.split_whitespace().take(2).collect();
        let removes = match words[..] {
            ["CONFIG", "SET"]
            | ["CLUSTER", "RESET"]
            | ["DEBUG", _]
            | ["SCRIPT" | "FUNCTION", "FLUSH"] => true,
            ["EVAL", _] => {
                line.contains("FLUSH") || line.contains("DEL") || line.contains("UNLINK")
            }
            [verb, ..] => among(
                verb,
                "FLUSHALL FLUSHDB DEL UNLINK HDEL SHUTDOWN REPLICAOF SLAVEOF SWAPDB",
            ),
            [] => false,
        };
        if removes {
            shell.flag(Class::Database, format!("runs {} in Redis", words[0]));
        }
    }
    None
}
