//! `log --html`.

use crate::support::{Run, Server, World};

const MARKUP: &str = "</pre><script>alert(1)</script><img src=x onerror='alert(2)'>\"&amp;";

#[test]
fn the_page_shows_decisions_hosts_and_the_diff_and_the_agent_s_text_stays_text() {
    let world = World::new();
    let _server = Server::hello("127.0.0.1:8001");
    world.write("notes", "old line\n");
    let script = "printf '%s\\n\\342\\200\\256\\033[2J\\n' \"$1\" > notes; echo x > '<img src=y>'; \
        curl -s 'docs.test:8001/page'; curl -s -d x docs.test:8001; true";
    let flags = [
        "--allow-host",
        "docs.test:8001",
        "--resolve",
        "docs.test=127.0.0.1",
    ];
    world.cage(&flags, script).args(["sh", MARKUP]).run().ok();
    let page = world.blindado(&["log", "--html"]).run().ok().stdout;

    for part in [
        ">permit<",
        ">deny<",
        "<code>docs.test:8001</code>",
        ">-old line<",
        "log intact",
    ] {
        assert!(page.contains(part), "no {part} in {page}");
    }
    assert!(page.contains("+&lt;/pre&gt;&lt;script&gt;") && page.contains("&lt;img src=y&gt;"));
    assert!(!page.contains(['\x1b', '\u{202e}']));
    let own = "!doctype html head meta title style body main h1 h2 p code pre span div b a table tr th td meter";
    for tag in page
        .split('<')
        .skip(1)
        .map(|rest| rest.split('>').next().unwrap())
    {
        let name = tag.trim_start_matches('/').split(' ').next().unwrap();
        assert!(own.split(' ').any(|own| own == name), "<{tag}>");
        assert!(
            !tag.contains("src=") && tag.contains("href=") == tag.contains("href=\"#r"),
            "<{tag}>"
        );
    }
    assert!(page.contains("default-src 'none'") && !page.contains("url("));

    world
        .bare(
            "sed -i 's/\"deny\"/\"permit\"/' ~/.local/state/blindado/projects/*/runs/*/audit.jsonl",
        )
        .ok();
    world
        .blindado(&["log", "--html"])
        .run()
        .prints("log not intact");
}
