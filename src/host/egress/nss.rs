//! An NSS certificate database that trusts one authority. Chromium on Linux reads no other store.
//!
//! It is an SQLite file of two pages: the schema, and a table with a certificate and the trust in it. NSS's own
//! tool for making one is rarely installed, and would cost more than the rest of a start.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

pub const PATH: &str = ".pki/nssdb/cert9.db";
const PAGE: usize = 4096;
const FILE_HEADER: usize = 100;
/// NSS names each column after the number of a PKCS #11 attribute, and asks for some that stay empty.
const COLUMNS: &str = "id a0 a1 a2 a3 a11 a80 a81 a82 a101 a102 a170 ace536358 ace536359 ace53635a ace53635b ace536360 \
    ace5363b4 ace5363b5 ace534352 ace534372 ace534373 ace534374";
const CERTIFICATE: [u8; 4] = 1_u32.to_be_bytes();
const TRUST: [u8; 4] = 0xce53_4353_u32.to_be_bytes();
const IS_AUTHORITY: [u8; 4] = 0xce53_4352_u32.to_be_bytes();
const MUST_VERIFY: [u8; 4] = 0xce53_4353_u32.to_be_bytes();

#[derive(Clone, Copy)]
enum Cell<'a> {
    Null,
    Number(u8),
    Text(&'a str),
    Blob(&'a [u8]),
}

/// `certificate` is self-signed, in DER.
pub fn database(certificate: &[u8]) -> Option<Vec<u8>> {
    let to_be_signed = element(element(certificate)?.0)?.0;
    let (mut rest, mut fields) = (to_be_signed, Vec::new());
    while let Some((_, after)) = element(rest) {
        fields.push(&rest[..rest.len() - after.len()]);
        rest = after;
    }
    let [_version, serial, _algorithm, name, ..] = fields[..] else {
        return None;
    };
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, certificate);
    let shared: [(&str, &[u8]); 6] = [
        ("a1", &[1]),
        ("a2", &[0]),
        ("a3", b"blindado"),
        ("a81", name),
        ("a82", serial),
        ("a170", &[1]),
    ];
    let own: [&[(&str, &[u8])]; 2] = [
        &[
            ("a0", &CERTIFICATE),
            ("a11", certificate),
            ("a80", &[0; 4]),
            ("a101", name),
            ("a102", hash.as_ref()),
        ],
        &[
            ("a0", &TRUST),
            ("ace536358", &IS_AUTHORITY),
            ("ace536359", &MUST_VERIFY),
            ("ace53635a", &MUST_VERIFY),
            ("ace53635b", &MUST_VERIFY),
            ("ace536360", &[0]),
            ("ace5363b4", hash.as_ref()),
        ],
    ];
    let rows = own.iter().zip(1..).map(|(own, id)| {
        let cell = |column| {
            own.iter()
                .chain(&shared)
                .find(|(name, _)| *name == column)
                .map_or(Cell::Null, |(_, bytes)| Cell::Blob(bytes))
        };
        Vec::from_iter(
            [Cell::Number(id)]
                .into_iter()
                .chain(COLUMNS.split_ascii_whitespace().skip(1).map(cell)),
        )
    });
    let sql = format!(
        "CREATE TABLE nssPublic ({})",
        Vec::from_iter(COLUMNS.split_ascii_whitespace()).join(", ")
    );
    let schema = vec![
        Cell::Text("table"),
        Cell::Text("nssPublic"),
        Cell::Text("nssPublic"),
        Cell::Number(2),
        Cell::Text(&sql),
    ];
    let mut file = [page(FILE_HEADER, [schema]), page(0, rows)].concat();
    file[..24].copy_from_slice(b"SQLite format 3\0\x10\0\x01\x01\0\x40\x20\x20");
    // The schema's format is 4, and text is UTF-8.
    (file[47], file[59]) = (4, 1);
    Some(file)
}

/// The contents of the DER element that starts `bytes`, and what follows it.
fn element(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = match bytes {
        [_, 0x81, length, rest @ ..] => ((*length).into(), rest),
        [_, 0x82, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]).into(), rest),
        [_, length, rest @ ..] => ((*length).into(), rest),
        _ => return None,
    };
    rest.split_at_checked(length)
}

/// A leaf page of a table, whose own header is at `start`.
fn page<'a>(start: usize, rows: impl IntoIterator<Item = Vec<Cell<'a>>>) -> Vec<u8> {
    const LEAF: u8 = 13;
    let varint = |number: usize| {
        if number < 128 {
            vec![number as u8]
        } else {
            vec![0x80 | (number >> 7) as u8, number as u8 & 0x7f]
        }
    };
    let (mut page, mut end, mut count) = (vec![0; PAGE], PAGE, 0);
    for row in rows {
        let (kinds, values): (Vec<_>, Vec<_>) = (row.iter())
            .map(|cell| match cell {
                Cell::Null => (varint(0), &[][..]),
                Cell::Number(number) => (varint(1), std::slice::from_ref(number)),
                Cell::Text(text) => (varint(13 + 2 * text.len()), text.as_bytes()),
                Cell::Blob(bytes) => (varint(12 + 2 * bytes.len()), *bytes),
            })
            .unzip();
        let record = [
            varint(1 + kinds.concat().len()),
            kinds.concat(),
            values.concat(),
        ]
        .concat();
        let cell = [varint(record.len()), varint(count + 1), record].concat();
        end -= cell.len();
        page[end..][..cell.len()].copy_from_slice(&cell);
        page[start + 8 + 2 * count..][..2].copy_from_slice(&(end as u16).to_be_bytes());
        count += 1;
    }
    page[start..][..7].copy_from_slice(&[LEAF, 0, 0, 0, count as u8, (end >> 8) as u8, end as u8]);
    page
}
