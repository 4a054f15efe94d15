//! Files that are in use, hard links and extended attributes.

use std::process::Stdio;

use crate::support::{Run, wait_until};
use crate::{blindado, each_view, on_host, project};

#[test]
fn a_file_that_is_locked_or_open_for_writing_is_not_replaced() {
    for user in ["exec 3>> file", "exec 3< file; flock -s 3"] {
        each_view(|world, view| {
            world.caged(&[view], "echo two >> file").ok();
            let script = format!("{user}; : > ../ready; read -r line; true");
            let program = world
                .command("sh")
                .args(["-c", &script])
                .stdin(Stdio::piped())
                .start();
            wait_until("the program", || world.exists("../ready"));
            blindado(world, "undo")
                .exits(1)
                .says("locked or open for writing");
            assert_eq!(world.read("file"), "one\ntwo\n");
            program.finish().ok();
            blindado(world, "undo").ok();
            assert_eq!(world.read("file"), "one\n");
        });
    }
}

#[test]
fn hard_links_and_attributes_are_as_without_a_cage() {
    let setup = "for name in a c e; do echo $name > $name; done; ln a b; ln c d";
    let script = "set -e; echo more >> a; sed -i s/c/C/ c; ln e 0; ln e f; echo g > g; ln g h
        python3 -c \"import os; os.setxattr('g', 'user.note', b'kept')\"";
    let state = "for name in ?; do echo $name $(cat $name) $(find ? -samefile $name); done";
    let attribute = "python3 -c \"import os; print(os.getxattr('g', 'user.note'))\"";
    let control = project();
    let before = on_host(&control, &format!("{setup}; {state}"));
    let expected = on_host(&control, &format!("{script}; {state}; {attribute}"));
    each_view(|world, view| {
        on_host(world, setup);
        world.caged(&[view, "--negar"], script).ok();
        assert_eq!(on_host(world, &format!("{state}; {attribute}")), expected);
        blindado(world, "undo").ok();
        // A link to a file that the run did not change is not restored.
        assert_eq!(
            on_host(world, &format!("cmp c d; ln -f d c; {state}")),
            before
        );
    });
}
