use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use caged_images::{Error, Image, Listed};

use crate::fixture::{Fixture, read};
use crate::layout::{self, Layout};

fn root(fixture: &Fixture, text: &str) -> PathBuf {
    fs::write(fixture.path("root.tar"), layout::tar(&[("file", text)])).unwrap();
    fixture.path("root.tar")
}

fn import(fixture: &Fixture, name: &str, text: &str) -> Image {
    fixture.cache().import(&root(fixture, text), name, &|_| {}).unwrap()
}

fn pairs(listed: &[Listed]) -> Vec<(&str, &str)> {
    listed.iter().map(|image| (&*image.name, &*image.id)).collect()
}

#[test]
fn an_image_outlives_its_name_until_a_prune() {
    let fixture = Fixture::new();
    let cache = fixture.cache();
    assert_eq!(cache.prune(&HashSet::new(), true).unwrap(), []);
    let old = import(&fixture, "app", "old");
    let [new, _] = ["app", "twin"].map(|name| import(&fixture, name, "new"));
    let listed = cache.images().unwrap();
    assert_eq!(pairs(&listed), [("app", new.id()), ("twin", new.id()), ("", old.id())]);
    assert!(listed.iter().all(|image| image.bytes > 4096));
    assert_eq!(cache.image_by_id(old.id()).unwrap().as_ref(), Some(&old));

    cache.forget("twin").unwrap();
    assert!(cache.forget("twin").unwrap_err().is_invalid());
    assert_eq!(cache.prune(&[old.id().into()].into(), false).unwrap(), []);
    assert_eq!(pairs(&cache.prune(&HashSet::new(), false).unwrap()), [("", old.id())]);
    assert_eq!(cache.image_by_id(old.id()).unwrap(), None);
    assert_eq!(cache.image_by_id("..").unwrap(), None);

    assert_eq!(pairs(&cache.prune(&HashSet::new(), true).unwrap()), [("app", new.id())]);
    assert_eq!([fixture.shelf("images"), fixture.shelf("names")], [[""; 0]; 2]);
}

#[test]
fn a_held_image_is_not_pruned() {
    let fixture = Fixture::new();
    let image = import(&fixture, "app", "held");
    let holds = [image.hold().unwrap(), image.hold().unwrap()];
    assert_eq!(fixture.cache().prune(&HashSet::new(), true).unwrap(), []);
    // Closing might not do: another test's child may have a copy until it executes.
    holds.iter().for_each(|hold| hold.unlock().unwrap());
    assert_eq!(fixture.cache().prune(&HashSet::new(), true).unwrap().len(), 1);
    assert!(matches!(image.hold(), Err(Error::Removed { .. })));
}

#[test]
fn a_derived_image_has_the_settings_of_its_base_and_no_name() {
    let fixture = Fixture::new();
    let cache = fixture.cache();
    let base = cache.import(&Layout::sample(fixture.path("layout")).0, "base", &|_| {}).unwrap();
    let plain = import(&fixture, "plain", "jq");
    let derived = cache.add_derived(&base, "apt: jq", &root(&fixture, "jq")).unwrap();
    assert_eq!(read(&derived, "file"), "jq");
    assert_eq!((derived.env(), derived.user()), (base.env(), base.user()));
    assert_ne!(derived.id(), plain.id());

    assert_eq!(cache.derived(&base, "apt: jq").unwrap().as_ref(), Some(&derived));
    assert_eq!(cache.derived(&base, "apt: bc").unwrap(), None);
    assert_eq!(cache.derived(&plain, "apt: jq").unwrap(), None);
    assert_eq!(pairs(&cache.prune(&HashSet::new(), false).unwrap()), [("", derived.id())]);
    assert_eq!(cache.derived(&base, "apt: jq").unwrap(), None);
}
