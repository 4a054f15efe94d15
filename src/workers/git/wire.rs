//! The request of a push (`git-receive-pack`), and the report that answers it.
//!
//! Only the form that git itself sends is read. What a server might read in another way is an error.

use std::collections::{HashMap, HashSet};
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

use super::pktline::{self, FLUSH, Packet};

const UPDATE_LIMIT: usize = 5000;
const SHALLOW_LIMIT: usize = 50_000;
const OPTION_LIMIT: usize = 32;

/// One ref's change. An id is lower-case hexadecimal; none stands for a ref that does not exist.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Update {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// All that comes before the pack.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Push {
    /// Empty in the probe that git sends ahead of a large push.
    pub updates: Vec<Update>,
    /// Commits whose parents the client says that it lacks.
    pub shallow: Vec<String>,
    pub options: Vec<String>,
    capabilities: Vec<String>,
}

impl Push {
    /// Leaves `input` at the start of the pack.
    pub fn read(input: &mut impl Read) -> Result<Self> {
        let (mut push, mut names) = (Self::default(), HashSet::new());
        while let Some(line) = read_line(input)? {
            if let Some(id) = line.strip_prefix("shallow ").filter(|_| names.is_empty()) {
                let room = push.shallow.len() < SHALLOW_LIMIT;
                ensure!(room, "it has more than {SHALLOW_LIMIT} shallow lines");
                push.shallow.extend(parse_id(id)?);
                continue;
            }
            let mut command = line.as_str();
            if let Some((first, offered)) = line.split_once('\0').filter(|_| names.is_empty()) {
                push.capabilities = offered.split(' ').map(str::to_owned).collect();
                command = first;
            }
            let update = parse_update(command, push.id_length())?;
            ensure!(names.insert(update.name.clone()), "it names a ref twice");
            ensure!(
                names.len() <= UPDATE_LIMIT,
                "it has more than {UPDATE_LIMIT} refs"
            );
            push.updates.push(update);
        }
        if push.asks_for("push-options") {
            while let Some(option) = read_line(input)? {
                let room = push.options.len() < OPTION_LIMIT;
                ensure!(room, "it has more than {OPTION_LIMIT} push options");
                push.options.push(option);
            }
        }
        Ok(push)
    }

    pub fn object_format(&self) -> &'static str {
        match self.asks_for("object-format=sha256") {
            true => "sha256",
            false => "sha1",
        }
    }

    fn id_length(&self) -> usize {
        if self.object_format() == "sha256" {
            64
        } else {
            40
        }
    }

    fn asks_for(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|asked| asked == capability)
    }

    /// A report that rejects every ref with this one-line reason, if the client reads reports.
    pub fn rejection(&self, reason: &str) -> Option<Vec<u8>> {
        if !self.asks_for("report-status") && !self.asks_for("report-status-v2") {
            return None;
        }
        let reason = &reason[..reason.floor_char_boundary(1000)];
        let mut report = pktline::encode(b"unpack ok\n");
        for update in &self.updates {
            report.extend(pktline::encode(
                format!("ng {} {reason}\n", update.name).as_bytes(),
            ));
        }
        report.extend(FLUSH);
        if self.asks_for("side-band-64k") {
            let on_data_band = |piece: &[u8]| pktline::encode(&[b"\x01", piece].concat());
            report = report.chunks(60_000).flat_map(on_data_band).collect();
            report.extend(FLUSH);
        }
        Some(report)
    }
}

/// The id of each ref in a server's answer to `info/refs?service=git-receive-pack`.
pub fn advertised_refs(mut answer: &[u8]) -> Result<HashMap<String, String>> {
    let mut next = || read_line(&mut answer).context("the server's list of refs");
    let smart = next()?.as_deref() == Some("# service=git-receive-pack") && next()?.is_none();
    ensure!(smart, "the server does not speak git's smart protocol");
    let mut refs = HashMap::new();
    while let Some(line) = next()? {
        if let [id, name, ..] = line.split([' ', '\0']).collect::<Vec<_>>()[..] {
            refs.insert(name.to_owned(), id.to_ascii_lowercase());
        }
    }
    Ok(refs)
}

/// One pkt-line without its final line break; none for a flush.
fn read_line(input: &mut impl Read) -> Result<Option<String>> {
    let mut line = match pktline::read(input)? {
        Packet::Flush => return Ok(None),
        Packet::Data(line) if !line.is_empty() => line,
        _ => bail!(pktline::MALFORMED),
    };
    line.pop_if(|byte| *byte == b'\n');
    Ok(Some(
        String::from_utf8(line).context("a line is not UTF-8")?,
    ))
}

fn parse_update(line: &str, id_length: usize) -> Result<Update> {
    ensure!(line != "push-cert", "it is signed; push with --no-signed");
    let [old, new, name] = line.split(' ').collect::<Vec<_>>()[..] else {
        bail!("a command is not `OLD NEW REF`");
    };
    let fits = old.len() == id_length && new.len() == id_length;
    ensure!(fits, "an id does not fit the object format");
    let plain_part = |part: &str| !part.is_empty() && !part.starts_with('.');
    ensure!(
        name.starts_with("refs/")
            && name.split('/').all(plain_part)
            && !name.contains(|c: char| c.is_control() || "~^:?*[\\".contains(c)),
        "a ref's name is not valid"
    );
    Ok(Update {
        name: name.to_owned(),
        old: parse_id(old)?,
        new: parse_id(new)?,
    })
}

fn parse_id(id: &str) -> Result<Option<String>> {
    let hex = id.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    ensure!(hex && [40, 64].contains(&id.len()), "an id is not valid");
    Ok(id.contains(|c| c != '0').then(|| id.to_owned()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `A`, `B` and `Z` stand for two ids and the zero id; an empty line is a flush.
    fn request(lines: &[&str]) -> Vec<u8> {
        let encode = |line: &&str| match *line {
            "" => FLUSH.to_vec(),
            line => {
                let line = line
                    .replace('A', &"a".repeat(40))
                    .replace('B', &"b".repeat(40));
                pktline::encode(line.replace('Z', &"0".repeat(40)).as_bytes())
            }
        };
        lines.iter().flat_map(encode).chain(*b"PACK").collect()
    }

    fn sample() -> Vec<u8> {
        request(&[
            "shallow A\n",
            "A B refs/heads/año\0 report-status-v2 push-options agent=git/2",
            "Z B refs/tags/v1",
            "A Z refs/heads/old\n",
            "",
            "ci.skip",
            "",
        ])
    }

    #[test]
    fn commands_and_options_are_read_up_to_the_pack() {
        let bytes = sample();
        let mut input = &bytes[..];
        let push = Push::read(&mut input).unwrap();
        let shape = |u: &Update| (u.old.is_some(), u.new.is_some());
        let shapes: Vec<_> = push.updates.iter().map(shape).collect();
        assert_eq!(shapes, [(true, true), (false, true), (true, false)]);
        assert_eq!(push.updates[0].name, "refs/heads/año");
        assert_eq!(
            (push.shallow.len(), &push.options[..]),
            (1, &["ci.skip".to_owned()][..])
        );
        assert_eq!(input, b"PACK");
    }

    #[test]
    fn what_a_server_might_read_otherwise_is_an_error() {
        for lines in [
            &["A B refs/heads/x\0", "A B refs/heads/y\0 push-options"][..],
            &["A B refs/heads/x", "shallow A"],
            &["A B refs/heads/x", "B A refs/heads/x"],
            &["A B refs/heads/x\nA Z refs/heads/main"],
            &["A B refs/heads/../tags/v1"],
            &["A B refs//tags/v1"],
            &["A B HEAD"],
            &["A B refs/heads/x\0object-format=sha256"],
            &["push-cert\0 report-status"],
        ] {
            let bytes = request(&[lines, &[""]].concat());
            assert!(Push::read(&mut &bytes[..]).is_err(), "{lines:?}");
        }
        for bytes in ["", "0001", "0004", "+005a", "ffff", "0010short"] {
            assert!(Push::read(&mut bytes.as_bytes()).is_err(), "{bytes}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(2000)
        })]
        #[test]
        fn a_damaged_request_is_an_error_or_names_plain_refs(
            damage in prop::collection::vec((0..sample().len(), any::<u8>()), 1..4),
        ) {
            let mut bytes = sample();
            damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            for update in Push::read(&mut &bytes[..]).unwrap_or_default().updates {
                prop_assert!(update.name.starts_with("refs/"));
                prop_assert!(!update.name.contains(['\0', '\n', ' ']));
            }
        }
    }
}
