//! The worker that reads git's index, in versions 2 to 4. See gitformat-index(5).

use std::collections::HashSet;

use anyhow::Result;
use serde::{Deserialize, Serialize, Serializer};

use crate::workers::job::Supervisor;

/// For all the names that are kept. Version 4 can spell a long one in a few bytes.
const NAMES_LIMIT: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Order {
    /// The bytes of an object's id.
    pub id_length: usize,
    /// The files and folders whose entries are wanted. Without any, all are.
    pub wanted: Option<HashSet<Vec<u8>>>,
}

#[derive(Serialize, Deserialize)]
pub struct Listing<'a> {
    /// The names, each of which ends with a NUL.
    #[serde(serialize_with = "as_bytes")]
    pub names: &'a [u8],
    /// Where each entry starts in the file, and how much of it comes before its name.
    pub entries: Vec<(usize, u8)>,
    /// Where the entries end.
    pub end: usize,
}

fn as_bytes<S: Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

pub fn list(order: Order, bytes: Vec<u8>, _: &Supervisor, out: &mut Vec<u8>) -> Result<()> {
    order.carry_out(&bytes, out)
}

impl Order {
    /// Appends a [`Listing`], or none if the bytes are no index.
    pub fn carry_out(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let lengths = Vec::from_iter(HashSet::<_>::from_iter(
            self.wanted.iter().flatten().map(Vec::len),
        ));
        let is_wanted = |name: &[u8]| {
            let ends_part =
                |length: &&usize| name.len() == **length || name.get(**length) == Some(&b'/');
            self.wanted.as_ref().is_none_or(|wanted| {
                lengths
                    .iter()
                    .filter(ends_part)
                    .any(|&length| wanted.contains(&name[..length]))
            })
        };
        let (mut names, mut entries) = (Vec::new(), Vec::new());
        let rest = self.each(bytes, |name, entry| {
            if is_wanted(name) {
                names.extend_from_slice(name);
                names.push(0);
                entries.push((
                    entry.as_ptr().addr() - bytes.as_ptr().addr(),
                    entry.len() as u8,
                ));
            }
            (names.len() <= NAMES_LIMIT).then_some(())
        });
        let listing = rest.map(|rest| Listing {
            names: &names,
            entries,
            end: bytes.len() - rest.len(),
        });
        Ok(postcard::to_io(&listing, out).map(drop)?)
    }

    /// Visits each name, with the part of its entry that comes before it. Returns what follows them all.
    fn each<'b>(
        &self,
        bytes: &'b [u8],
        mut visit: impl FnMut(&[u8], &'b [u8]) -> Option<()>,
    ) -> Option<&'b [u8]> {
        let (version, count) = (number(bytes, 4)?, number(bytes, 8)?);
        (bytes.starts_with(b"DIRC") && (2..=4).contains(&version)).then_some(())?;
        let mut rest = &bytes[12..];
        let mut name = Vec::new();
        for _ in 0..count {
            let entry = rest;
            let flags = 40 + self.id_length;
            let stated = u16::from_be_bytes(*entry.get(flags..)?.first_chunk()?) & 0xfff;
            let extended = entry.get(flags)? & 0x40 != 0;
            let fixed = rest.split_off(..flags + if extended { 4 } else { 2 })?;
            let dropped = match version {
                4 => varint(&mut rest)?,
                _ => name.len(),
            };
            name.truncate(name.len().saturating_sub(dropped));
            let end = memchr::memchr(0, rest).filter(|end| name.len() + end <= 1 << 16)?;
            name.extend_from_slice(&rest[..end]);
            // This also tells the two lengths of an id apart.
            (name.len().min(0xfff) == usize::from(stated)).then_some(())?;
            let length = entry.len() - rest.len() + end + 1;
            rest = entry.get(
                if version == 4 {
                    length
                } else {
                    length.next_multiple_of(8)
                }..,
            )?;
            visit(&name, fixed)?;
        }
        Some(rest)
    }
}

pub fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.split_off_first()?;
        value = value.checked_mul(128)? + usize::from(byte & 127);
        if byte & 128 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}
