//! The DNS stub. It answers allowed names with synthetic addresses, and never forwards a query.

use std::io;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::Proxy;
use super::listen::PATIENCE;
use crate::workers::monitor::Report;

const HEADER: usize = 12;
const MAX_QUERY: usize = 1232;
const MAX_NAME: usize = 255;
const TYPE_A_CLASS_IN: [u8; 4] = [0, 1, 0, 1];
const TTL_SECONDS: u32 = 3600;

#[derive(Clone, Copy)]
enum Answer {
    Address(Ipv4Addr),
    NoSuchName,
    Failure,
}

pub async fn serve_udp(proxy: &Proxy, socket: UdpSocket) {
    let mut query = [0; MAX_QUERY];
    loop {
        if let Ok((length, client)) = socket.recv_from(&mut query).await
            && let Some(reply) = reply(&query[..length], |labels| look_up(proxy, labels))
        {
            // A client that has gone needs no answer.
            let _ = socket.send_to(&reply, client).await;
        }
    }
}

pub async fn serve_tcp(proxy: &Proxy, mut stream: TcpStream) -> io::Result<()> {
    let mut buffer = [0; MAX_QUERY];
    loop {
        let length = timeout(PATIENCE, stream.read_u16()).await??;
        let query = buffer.get_mut(..length.into());
        let query = query.ok_or(io::ErrorKind::InvalidData)?;
        timeout(PATIENCE, stream.read_exact(query)).await??;
        let reply = reply(query, |labels| look_up(proxy, labels));
        let reply = reply.ok_or(io::ErrorKind::InvalidData)?;
        let framed = [&(reply.len() as u16).to_be_bytes()[..], &reply].concat();
        timeout(PATIENCE, stream.write_all(&framed)).await??;
    }
}

fn look_up(proxy: &Proxy, labels: &[&[u8]]) -> Answer {
    let name = String::from_utf8_lossy(&labels.join(&b'.')).to_ascii_lowercase();
    if name == "localhost" || name.ends_with(".localhost") {
        return Answer::Address(Ipv4Addr::LOCALHOST);
    }
    // Reverse look-ups are routine, so they are not logged as denials.
    if name.ends_with(".in-addr.arpa") || name.ends_with(".ip6.arpa") {
        return Answer::NoSuchName;
    }
    let plain = name.is_ascii() && !labels.iter().any(|label| label.contains(&b'.'));
    let Some(host) = name.parse().ok().filter(|_| plain) else {
        proxy.monitor.report(Report::InvalidHostName(name));
        return Answer::NoSuchName;
    };
    match proxy.privileged.look_up(host) {
        Ok(address) => address.map_or(Answer::NoSuchName, Answer::Address),
        Err(_) => Answer::Failure,
    }
}

/// The reply to a message, or none if the message is not a query.
fn reply(query: &[u8], look_up: impl FnOnce(&[&[u8]]) -> Answer) -> Option<Vec<u8>> {
    let header = query.get(..HEADER).filter(|header| header[2] & 0x80 == 0)?;
    let start = |code: u8, questions: u8, answers: u8| {
        // Sets QR and RA, and copies the query's opcode and RD (RFC 1035, section 4.1.1).
        let flags = [0x80 | (header[2] & 0x79), 0x80 | code];
        [
            &header[..2],
            &flags,
            &[0, questions, 0, answers, 0, 0, 0, 0],
        ]
        .concat()
    };
    let standard = header[2] & 0x78 == 0 && header[4..6] == [0, 1];
    let Some((labels, question)) = question(&query[HEADER..]).filter(|_| standard) else {
        return Some(start(1, 0, 0));
    };
    let (code, record) = match look_up(&labels) {
        Answer::Address(address) if question.ends_with(&TYPE_A_CLASS_IN) => (0, record(address)),
        Answer::Address(_) => (0, Vec::new()),
        Answer::Failure => (2, Vec::new()),
        Answer::NoSuchName => (3, Vec::new()),
    };
    Some(
        [
            &start(code, 1, u8::from(!record.is_empty())),
            question,
            &record,
        ]
        .concat(),
    )
}

/// The labels of the question that starts `body`, and all of its bytes.
fn question(body: &[u8]) -> Option<(Vec<&[u8]>, &[u8])> {
    let (mut labels, mut at) = (Vec::new(), 0);
    loop {
        let length = usize::from(*body.get(at).filter(|_| at < MAX_NAME)?);
        at += 1;
        match length {
            0 => return Some((labels, body.get(..at + TYPE_A_CLASS_IN.len())?)),
            1..=63 => labels.push(body.get(at..at + length)?),
            _ => return None,
        }
        at += length;
    }
}

fn record(address: Ipv4Addr) -> Vec<u8> {
    let name_of_the_question = [0xc0, HEADER as u8];
    let ttl = TTL_SECONDS.to_be_bytes();
    [
        &name_of_the_question[..],
        &TYPE_A_CLASS_IN,
        &ttl,
        &[0, 4],
        &address.octets(),
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const QUERY_HEADER: &[u8] = b"\x12\x34\x01\x00\0\x01\0\0\0\0\0\0";
    const FOUND: Answer = Answer::Address(Ipv4Addr::new(127, 78, 0, 1));

    fn ask(question: &[u8], answer: Answer) -> Vec<u8> {
        reply(&[QUERY_HEADER, question].concat(), |_| answer).unwrap()
    }

    #[test]
    fn only_a_question_for_an_ipv4_address_gets_a_record() {
        assert!(ask(b"\x01a\x04test\0\0\x01\0\x01", FOUND).ends_with(&[0, 4, 127, 78, 0, 1]));
        let text = ask(b"\x01a\x04test\0\0\x10\0\x01", FOUND);
        assert_eq!(text[..8], *b"\x12\x34\x81\x80\0\x01\0\0");
        assert_eq!(ask(b"\x01a\0\0\x01\0\x01", Answer::NoSuchName)[3], 0x83);
    }

    #[test]
    fn pointers_and_long_names_are_format_errors() {
        assert_eq!(ask(b"\xc0\x0c\0\x01\0\x01", FOUND)[3], 0x81);
        let long = [&b"\x01a".repeat(200)[..], b"\0\0\x01\0\x01"].concat();
        assert_eq!(ask(&long, FOUND)[3], 0x81);
    }

    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_dns_queries() {
        let sample = [QUERY_HEADER, b"\x03www\x01a\x04test\0\0\x01\0\x01"].concat();
        crate::base::fuzz::bytes(5000, &[sample], |query| {
            reply(query, |_| FOUND).is_some_and(|reply| {
                assert!(reply[..2] == query[..2] && reply[2] & 0x80 != 0);
                assert!(reply.len() <= (query.len() + 16).min(512));
                reply[3] == 0x80
            })
        });
    }
    crate::base::fuzz::target!(fuzz_dns_queries);

    proptest! {
        #[test]
        fn any_question_gets_a_short_reply_with_its_id(body in vec(prop_oneof![0..4u8, any::<u8>()], 0..400)) {
            let reply = ask(&body, FOUND);
            prop_assert!(reply.starts_with(b"\x12\x34") && reply.len() <= 512);
        }
    }
}
