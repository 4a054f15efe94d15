//! Random operations give the same tree in the cage as in a plain copy, and `undo` the original.

use std::ops::Range;

use crate::common::{Dice, Tree, blindado, each_view_and_user};

const NAMES: [&str; 5] = ["a", "b", "c", "target", "é x"];

fn path(dice: &mut Dice) -> String {
    let parts: Vec<_> = (0..=dice.below(3)).map(|_| dice.pick(&NAMES)).collect();
    format!("'{}'", parts.join("/"))
}

/// One command, which may well fail. Modes keep the owner's rights, which root would not need.
fn operation(dice: &mut Dice, kinds: u64) -> String {
    let (one, other, number) = (path(dice), path(dice), dice.below(1000));
    match dice.below(kinds) {
        0 | 1 => format!("mkdir -p {one}"),
        2..=4 => format!("mkdir -p \"$(dirname {one})\"; seq {number} > {one}"),
        5 => format!("ln -sT {other} {one}"),
        6 => format!("chmod {} {one}", dice.pick(&["700", "755", "770"])),
        7 => format!("echo {number} >> {one}"),
        8 => format!("truncate -c -s {} {one}", dice.pick(&["0", "3", "70000"])),
        9 | 10 => format!("rm -rf {one}"),
        11..=13 => format!("mv -T {one} {other}"),
        14 => format!("rm -rf {one}; mkdir {one}"),
        15 => format!("rm -rf {one}; echo {number} > {one}"),
        16 => format!("test -f {one} && sed -i s/1/{number}/ {one}"),
        _ => format!("test -f {one} && cp -p {one} {other}"),
    }
}

fn script(dice: &mut Dice, length: usize, kinds: u64) -> String {
    let lines: Vec<_> = (0..length).map(|_| operation(dice, kinds)).collect();
    format!("umask 022; exec 2>/dev/null\n{}\ntrue", lines.join("\n"))
}

fn check(seeds: Range<u64>) {
    each_view_and_user(|world, view| {
        for seed in seeds.clone() {
            let mut dice = Dice(seed);
            let (setup, work) = (script(&mut dice, 30, 7), script(&mut dice, 40, 18));
            eprintln!("seed {seed}");
            world
                .bare(&format!(
                    "rm -rf ../copy ./*; {setup}; cp -a . ../copy; cd ../copy; {work}"
                ))
                .ok();
            let (original, expected) =
                (Tree::of(world), Tree::at(&world.path("../copy")).timeless());
            world.caged(&[view, "--negar"], &work).ok();
            blindado(world, "apply --held").ok();
            let applied = Tree::of(world);
            applied.clone().timeless().is(&expected);
            blindado(world, "undo").ok();
            Tree::of(world).is_restored(&original);
            blindado(world, "undo").ok();
            Tree::of(world).is_restored(&applied);
        }
    });
}

#[test]
fn a_few_seeds() {
    check(0..6);
}

#[test]
#[ignore = "slow: 100 more seeds in each view, as each user"]
fn many_seeds() {
    check(6..106);
}
