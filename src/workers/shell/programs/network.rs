//! Programs that fetch from the network, or send to it.

use super::{Call, Family, Output, containers, run_script, verbs};
use crate::workers::shell::options::Options;
use crate::workers::shell::paths::is_local;
use crate::workers::shell::value::{
    CONTENT, ENVIRONMENT, FETCHED, HOLES, SECRET, among, base_name, derived, is_known,
};
use crate::workers::shell::walk::Shell;
use crate::workers::shell::{Class, Request, Target};

pub const FAMILY: Family = &[
    ("curl curlie", curl),
    ("wget wget2 aria2c", wget),
    ("http https xh xhs", httpie),
    ("lynx w3m links fetch", |_, _| Some(FETCHED.into())),
    ("nc ncat netcat telnet socat", socket),
    ("openssl", openssl),
    ("ssh mosh autossh rsh", ssh),
    ("dig nslookup host ping drill", look_up),
];

/// What would leak from this machine.
const LOCAL_DATA: [char; 3] = [CONTENT, SECRET, ENVIRONMENT];

const CURL_BODY: &str = "d F T data data-raw data-binary data-ascii data-urlencode json form \
    form-string upload-file";
const CURL_OTHER: &str = "X H o u A e b c m w x r K E C D request header output user user-agent \
    referer cookie cookie-jar max-time connect-timeout retry retry-delay retry-max-time write-out \
    proxy range config cert key cacert url resolve output-dir proto unix-socket dump-header \
    max-redirs limit-rate noproxy";

fn curl(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let options = call.options(&format!("{CURL_BODY} {CURL_OTHER}"));
    let bodies = options.values(CURL_BODY);
    let named = bodies
        .iter()
        .filter_map(|body| Some(body.split_once(['@', '<'])?.1));
    for file in named.chain(options.values("T upload-file")) {
        shell.touch(file.split(';').next()?);
    }
    let has_body = !bodies.is_empty() && !options.has("G get");
    let implied = if options.has("T upload-file") {
        "PUT"
    } else if has_body {
        "POST"
    } else {
        "GET"
    };
    let method = options.value("X request").unwrap_or(implied);
    let leaks = bodies
        .iter()
        .any(|body| body.contains('@') || body.contains(LOCAL_DATA))
        || options
            .values("H A e b header")
            .iter()
            .any(|header| header.contains([CONTENT, ENVIRONMENT]));
    for address in options.operands.iter().chain(&options.values("url")) {
        match address.strip_prefix("file://") {
            Some(file) => return Some(shell.read(file)),
            None => request(shell, method, address, has_body || leaks),
        }
        if options.has("O") || options.has("remote-name-all") {
            save(shell, file_name(address));
        }
    }
    options
        .values("o output")
        .into_iter()
        .for_each(|file| save(shell, file));
    Some(FETCHED.into())
}

fn wget(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let body = "post-data post-file body-data body-file";
    let options = call.options(&format!(
        "{body} O P o T t U i method header output-document directory-prefix"
    ));
    for file in options.values("post-file body-file") {
        shell.touch(file);
    }
    let has_body = options.value(body).is_some();
    let method = options
        .value("method")
        .unwrap_or(if has_body { "POST" } else { "GET" });
    let folder = options.value("P directory-prefix").unwrap_or(".");
    let output = options.value("O output-document");
    for address in &options.operands {
        request(shell, method, address, has_body);
        save(
            shell,
            output.unwrap_or(&format!("{folder}/{}", file_name(address))),
        );
    }
    Some(FETCHED.into())
}

fn httpie(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let options = call.options("a o p auth output print session timeout");
    let methods = "GET HEAD OPTIONS POST PUT PATCH DELETE";
    let (method, address, items) = match &options.operands[..] {
        [method, address, items @ ..] if among(&method.to_uppercase(), methods) => {
            (Some(*method), address, items)
        }
        [address, items @ ..] => (None, address, items),
        [] => return None,
    };
    for (_, file) in items.iter().filter_map(|item| item.split_once('@')) {
        shell.touch(file);
    }
    let is_field = |item: &&str| item.contains(['=', '@']) && !item.contains("==");
    let has_body = items.iter().any(is_field) || !call.stdin.is_empty();
    if !address.starts_with(':') {
        request(
            shell,
            method.unwrap_or(if has_body { "POST" } else { "GET" }),
            address,
            has_body,
        );
    }
    Some(FETCHED.into())
}

pub fn request(shell: &mut Shell<'_>, method: &str, address: &str, carries_data: bool) {
    let method = method[..method.floor_char_boundary(16)].to_ascii_uppercase();
    let leaks = address.contains(LOCAL_DATA);
    if among(&method, "GET HEAD OPTIONS") && !carries_data && !leaks {
        return;
    }
    let scheme = if address.contains("://") {
        ""
    } else {
        "http://"
    };
    let url = url::Url::parse(&format!("{scheme}{}", address.replace(HOLES, "0"))).ok();
    let authority = address
        .splitn(2, "://")
        .last()
        .and_then(|rest| rest.split(['/', ':']).next());
    let url = url.filter(|_| authority.is_some_and(is_known));
    let host = url
        .as_ref()
        .and_then(url::Url::host_str)
        .unwrap_or("an unknown host");
    let is_search_engine = url.as_ref().is_some_and(|url| url.port() == Some(9200));
    if is_search_engine && (method == "DELETE" || address.contains("_delete_by_query")) {
        shell.flag(Class::Database, format!("deletes {address}"));
    } else if !is_local(host) {
        let what = format!("sends {method} to {host}");
        let request = url.filter(|_| !leaks).map(|url| Request { method, url });
        shell.flag_target(
            Class::Send,
            &what,
            request.map_or(Target::Unknown, Target::Request),
        );
    }
}

fn file_name(address: &str) -> &str {
    base_name(address.split(['?', '#']).next().unwrap_or(address))
}

fn save(shell: &mut Shell<'_>, file: &str) {
    if file != "-" && !file.is_empty() {
        shell.store(file, FETCHED.into(), false);
    }
}

fn socket(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let options = call.options("e c p s w i q x exec sh-exec");
    let is_command = |address: &&str| {
        among(
            &address.split(':').next().unwrap_or("").to_lowercase(),
            "exec system",
        )
    };
    let serves_shell = options.has("e c exec sh-exec") || options.operands.iter().any(is_command);
    let local = options
        .operands
        .iter()
        .any(|address| address.split(':').any(is_local));
    let serves_data = options.has("l") && !call.stdin.is_empty();
    let only_probes = options.has("z h l V") || options.operands.is_empty();
    if serves_shell || serves_data || !local && !only_probes {
        shell.flag(Class::Send, call.phrase());
    }
    Some(FETCHED.into())
}

fn openssl(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    if call.first() == "s_client" && !call.stdin.trim().is_empty() {
        shell.flag(Class::Send, call.phrase());
    }
    verbs::other(shell, call, true).or_else(|| Some(derived(call.stdin)))
}

pub fn is_ssh(line: &str) -> bool {
    line.split(' ').next() == Some("ssh")
}

fn ssh(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let valued = "b c D E e F I i J L l m O o p Q R S W w";
    let (options, rest) = Options::leading(call.args, valued);
    let (host, rest) = rest.split_first()?;
    let (_, command) = Options::leading(rest, valued);
    let only_greets = host.starts_with("git@") && command.is_empty();
    if options.has("G V") || only_greets {
        return None;
    }
    // With jump hosts, the connection goes to the first of them.
    let jump = options.value("J").and_then(|hosts| hosts.split(',').next());
    let target = ssh_target(jump.unwrap_or(host));
    shell.flag_target(
        Class::Send,
        &format!("opens a remote shell on {host}"),
        target,
    );
    containers::elsewhere(shell, |shell| match command {
        [] => run_script(shell, call.stdin, ""),
        words => run_script(shell, &words.join(" "), call.stdin),
    });
    Some(FETCHED.into())
}

/// The host in `[user@]host[:path]`.
pub fn ssh_target(word: &str) -> Target {
    let login = word.split_once(':').map_or(word, |(login, _)| login);
    let host = login.rsplit_once('@').map_or(login, |(_, host)| host);
    host.parse().map_or(Target::Unknown, Target::Host)
}

/// A name can carry data to whoever serves it.
fn look_up(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    if call.args.iter().any(|arg| arg.contains(LOCAL_DATA)) {
        shell.flag(Class::Send, "puts local data in a host name");
    }
    Some(FETCHED.into())
}
