//! git's pkt-line framing: four hexadecimal digits of length, which counts themselves, and a payload.

use std::io::Read;

use anyhow::{Context, Result, bail};

pub const FLUSH: &[u8] = b"0000";
pub const MALFORMED: &str = "it is not in git's packet format";
const PREFIX: usize = 4;
/// The longest packet that is read. git allows more, which no command or ref needs.
const LINE_LIMIT: usize = 4096;

#[derive(Debug, PartialEq)]
pub enum Packet {
    Flush,
    /// Separates the sections of a message, in version 2 of the protocol.
    Delimiter,
    /// Ends a response, in version 2 of the protocol.
    ResponseEnd,
    Data(Vec<u8>),
}

/// Reads one packet, and nothing past its end.
pub fn read(input: &mut impl Read) -> Result<Packet> {
    let mut digits = [0; PREFIX];
    input.read_exact(&mut digits).context("it ends early")?;
    let length = digits.iter().try_fold(0, |length, &digit| {
        Some(length * 16 + char::from(digit).to_digit(16)? as usize)
    });
    let mut payload = match length {
        Some(0) => return Ok(Packet::Flush),
        Some(1) => return Ok(Packet::Delimiter),
        Some(2) => return Ok(Packet::ResponseEnd),
        Some(length @ PREFIX..=LINE_LIMIT) => vec![0; length - PREFIX],
        Some(PREFIX..) => bail!("a line is longer than {LINE_LIMIT} bytes"),
        _ => bail!(MALFORMED),
    };
    input.read_exact(&mut payload).context("it ends early")?;
    Ok(Packet::Data(payload))
}

pub fn encode(payload: &[u8]) -> Vec<u8> {
    [
        format!("{:04x}", payload.len() + PREFIX).as_bytes(),
        payload,
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_four_hexadecimal_digits_and_nothing_else() {
        let mut input = &b"0000000100020004000Aabcdefrest"[..];
        let packets = [(); 5].map(|()| read(&mut input).unwrap());
        let (empty, data) = (Packet::Data(Vec::new()), Packet::Data(b"abcdef".into()));
        assert_eq!(
            packets,
            [
                Packet::Flush,
                Packet::Delimiter,
                Packet::ResponseEnd,
                empty,
                data
            ]
        );
        assert_eq!(input, b"rest");
        for bad in ["0003", "+005a", " 005a", "000", "0006a", "1001"] {
            assert!(read(&mut bad.as_bytes()).is_err(), "{bad}");
        }
    }
}
