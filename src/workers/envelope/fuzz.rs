//! Mutated pages and email. PDF and spreadsheet files are read by other crates, in a cage.

use super::{Document, Format, characters};

const PAGE: &str = "<style>/* c */ .a, p>b {color:#fff;background:rgb(255, 255, 255);font-size:.1em}\
    @media x {i{opacity:0}}</style><p class=a style='left:-999px;height:0 !important;color:#a0b1c2'>\
    a\u{200b}b\u{e0041}<!-- c --><a href=x title=y>é</a><pre hidden> z</pre>";

#[cfg_attr(not(fuzzing), test)]
fn fuzz_documents() {
    let email = format!(
        "From: =?utf-8?q?Jos=C3=A9?= <a@example.com>\nContent-Type: multipart/alternative; boundary=b\n\n\
         --b\n\nplain\n--b\nContent-Type: text/html\n\n{PAGE}\n--b\nContent-Type: message/rfc822\n\n\
         Subject: inner\nContent-Transfer-Encoding: base64\n\naGk=\n--b--\n"
    );
    crate::base::fuzz::bytes(1000, &[PAGE, &email], |bytes| {
        let is_email = bytes.starts_with(b"From");
        // Some damage trips an assertion that mail-parser has only in a debug build.
        let parses = || drop(mail_parser::MessageParser::default().parse(bytes));
        // libFuzzer's hook would end the process before the panic is caught.
        let hook = cfg!(fuzzing).then(std::panic::take_hook);
        let trips = is_email && std::panic::catch_unwind(parses).is_err();
        hook.into_iter().for_each(std::panic::set_hook);
        if trips {
            return false;
        }
        let format = [Format::Html, Format::Email][usize::from(is_email)];
        let mut document = Document::default();
        let accepted = document.add(format, bytes, 0).is_ok();
        let shown = characters::sift(&document.text, &mut document.hidden);
        assert!(!shown.contains(['\x1b', '\u{202e}']));
        accepted
    });
}
crate::base::fuzz::target!(fuzz_documents);
