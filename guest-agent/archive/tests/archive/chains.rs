//! Whatever is done between runs, their archives add up to the files.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};

use crate::world::{Like, Sandbox, assert_same, folder, in_namespace, join};

const IMAGE: &str = "mkdir -p a/a a/b b/a; for f in a/a/a a/a/b a/b/a b/b; do echo $f > $f; done";

#[derive(Clone, Debug)]
enum Step {
    Write(PathBuf, u8),
    MakeFolder(PathBuf),
    Remove(PathBuf),
    Chmod(PathBuf),
    Symlink(PathBuf),
    Link(PathBuf, PathBuf),
    Rename(PathBuf, PathBuf),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let name = prop::sample::select(&["a", "a", "a", "b", "b", "b", ".wh.a", ".wh..opq"][..]);
    let path = || vec(name.clone(), 1..4).prop_map(|names| names.iter().collect::<PathBuf>());
    let step = prop_oneof![
        2 => (path(), any::<u8>()).prop_map(|(path, byte)| Step::Write(path, byte)),
        2 => path().prop_map(Step::MakeFolder),
        2 => path().prop_map(Step::Remove),
        1 => path().prop_map(Step::Chmod),
        1 => path().prop_map(Step::Symlink),
        3 => (path(), path()).prop_map(|(from, to)| Step::Link(from, to)),
        4 => (path(), path()).prop_map(|(from, to)| Step::Rename(from, to)),
    ];
    vec(step, 0..12)
}

fn take(steps: &[Step], root: &Path) {
    let at = |path| root.join(path);
    for step in steps {
        // Many are impossible, and change nothing.
        let _ = match step {
            Step::Write(path, byte) => fs::write(at(path), [*byte]),
            Step::MakeFolder(path) => fs::create_dir_all(at(path)),
            Step::Remove(path) => {
                fs::remove_file(at(path)).or_else(|_| fs::remove_dir_all(at(path)))
            }
            Step::Chmod(path) => fs::set_permissions(at(path), Permissions::from_mode(0o2750)),
            Step::Symlink(path) => symlink("b", at(path)),
            Step::Link(from, to) => fs::hard_link(at(from), at(to)),
            Step::Rename(from, to) => fs::rename(at(from), at(to)),
        };
    }
}

fn check_chains(from: Like, to: Like) {
    let image = folder(IMAGE);
    let cases = (vec(steps(), 1..6), steps(), any::<prop::sample::Index>());
    let mut runner = TestRunner::new(Config {
        cases: 128,
        max_shrink_iters: 200,
        failure_persistence: None,
        ..Config::default()
    });
    let checked = runner.run(&cases, |(rounds, others, cut)| {
        let (mut from, to) = (Sandbox::new(from, &image), Sandbox::new(to, &image));
        let (mut layers, mut states) = (Vec::new(), Vec::new());
        for steps in &rounds {
            take(steps, &from.root);
            layers.push(from.pack());
            states.push(from.files());
        }
        take(&others, &to.root);
        let cut = cut.index(layers.len());
        let (older, newer) = (join(&layers[..=cut]), join(&layers[cut + 1..]));
        to.unpack(&join(&[&older, &newer]));
        assert_same(&to.files(), &from.files());

        // A restore is one more change to the chain.
        from.unpack(&older);
        assert_same(&from.files(), &states[cut]);
        layers.push(from.pack());
        to.unpack(&join(&layers));
        assert_same(&to.files(), &states[cut]);
        Ok(())
    });
    checked.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn in_a_container() {
    in_namespace(Like::Container, || check_chains(Like::Container, Like::Container));
}

#[test]
#[ignore = "needs root"]
fn as_root_in_a_microvm() {
    in_namespace(Like::Vm, || check_chains(Like::Vm, Like::Vm));
}
