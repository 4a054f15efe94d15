//! The `.env` that the cage sees.

use crate::office::Office;
use crate::support::{Run, World, for_each_user};

const FILE: &str = "# old: REALVALUE0\nPORT=3000\nexport API_URL=http://localhost:3000/api\nDEBUG=true\n\
    DATABASE_URL='postgres://app:REALVALUE1@localhost/app'\nAPI_KEY=REALVALUE2x9\nPEM=\"-----BEGIN\nREALVALUE3=\n\"\nAÑO=2026\n";
const SOURCE: &str = "set -ae; . ./.env; echo $PORT $API_URL $DEBUG $DATABASE_URL $API_KEY $PEM";

#[test]
fn it_has_every_key_and_only_harmless_values() {
    for_each_user(|world| {
        for text in [
            FILE.to_owned(),
            format!("\u{feff}{}", FILE.replace('\n', "\r\n")),
        ] {
            world.write(".env", &text);
            world.write("packages/api/.env.local", &text);
            for view in ["--live", "--staged", "--profile=lector"] {
                let outcome = world
                    .caged(
                        &[view],
                        &format!("{SOURCE}; cat .env packages/api/.env.local"),
                    )
                    .ok();
                assert!(!outcome.stdout.contains("REALVALUE"), "{outcome:?}");
                outcome.prints("3000 http://localhost:3000/api true blindado-placeholder-DATABASE_URL blindado-placeholder-API_KEY blindado-placeholder-PEM");
            }
            assert_eq!(world.read(".env"), text);
        }
    });
}

#[test]
fn a_failure_after_reading_it_gets_a_hint_that_works() {
    let world = World::new();
    world.write(".env", FILE);
    world.write("test.sh", "grep -q postgres://app: .env");
    for view in ["--live", "--staged"] {
        world
            .caged(&[view], "sh test.sh")
            .fails()
            .says("blindado allow --dev .env:KEY");
        assert!(!world.caged(&[view], "false").stderr.contains("--dev"));
    }
    let allow = |word: &str| world.blindado(&["allow", "--dev", word]).run();
    allow(".env:MISSING").fails().says("no such key");
    allow(".env:DATABASE_URL").ok();
    let outcome = world
        .caged(&[], "sh test.sh && grep REAL .env | tee copy.txt")
        .ok();
    assert_eq!(
        outcome.stdout,
        "DATABASE_URL='postgres://app:REALVALUE1@localhost/app'\n"
    );
    assert!(world.exists("copy.txt"));
    allow(".env").ok();
    assert_eq!(world.caged(&[], "cat .env").ok().stdout, FILE);

    // The mark is for this file, and not for where a link of its name leads.
    world.write("../private.env", "KEY=REALVALUE");
    world.bare("rm .env; ln -s ../private.env .env").ok();
    assert!(!world.caged(&[], "cat .env").stdout.contains("REALVALUE"));
}

#[test]
fn a_bound_key_reaches_its_host_alone() {
    let office = Office::new();
    office.world.write(".env", FILE);
    office.allow("--bind .env:API_KEY=api.example.com").ok();
    let script = r#". ./.env; for host in api other; do
        curl -fsS -d a -H "Authorization: Bearer $API_KEY" https://$host.example.com/
        curl -fsS -d a -H "X-Api-Key: $API_KEY" https://$host.example.com/
        curl -fsS -d a -u "$API_KEY:" https://$host.example.com/; done
        fails curl -fsS -d a -H "X-Api-Key: theirs" https://api.example.com/"#;
    office
        .unattended("--allow-send other.example.com", script)
        .ok();
    let keys = |host| {
        Vec::from_iter(office.received(host).iter().map(|sent| {
            sent.header("authorization")
                .or(sent.header("x-api-key"))
                .unwrap()
                .to_owned()
        }))
    };
    assert_eq!(
        keys("api.example.com"),
        [
            "Bearer REALVALUE2x9",
            "REALVALUE2x9",
            "Basic UkVBTFZBTFVFMng5Og=="
        ]
    );
    assert_eq!(keys("other.example.com")[1], "blindado-placeholder-API_KEY");
}
