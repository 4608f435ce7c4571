use std::fs;

use caged_images::{Error, Image};
use serde_json::json;

use crate::fixture::{Fixture, read};
use crate::layout::{self, Layout, assert_is_sample, while_damaged};
use crate::servers::skopeo;

fn import(fixture: &Fixture, source: &str) -> Result<Image, Error> {
    fixture.cache().import(&fixture.path(source), "app", &|_| {})
}

#[track_caller]
fn assert_refused(fixture: &Fixture, source: &str, reason: &str) {
    let error = import(fixture, source).unwrap_err();
    assert!(error.is_invalid() && error.to_string().contains(reason), "{error}");
}

#[test]
fn every_form_of_an_image_gives_the_same_one() {
    let fixture = Fixture::new();
    let layout = Layout::sample(fixture.path("layout"));
    skopeo(&fixture, "oci:layout docker-archive:old.tar:app:1");
    skopeo(&fixture, "--dest-compress-format zstd oci:layout oci-archive:zstd-layers.tar");
    fixture.sh("tar cf layout.tar -C layout . && gzip -k old.tar && zstd -q layout.tar");
    // Since version 25, Docker saves a layout with its own index beside it.
    let [_, config, lower, upper] = layout.parts().each_ref().map(layout::path);
    let index = json!([{"Config": config, "RepoTags": null, "Layers": [lower, upper]}]);
    fixture.write("manifest.json", &index.to_string());
    fixture.sh("tar cf new.tar manifest.json -C layout .");
    // Before, it saved a layer that it met again as a link.
    fixture.sh("mkdir old moved && tar xf old.tar -C old && mv old/*.tar moved && mv moved old
        ln -sr old/moved/* old && tar cf linked.tar -C old .");

    let image = import(&fixture, "layout").unwrap();
    assert_is_sample(&image);
    for source in
        "layout.tar layout.tar.zst zstd-layers.tar old.tar old.tar.gz old linked.tar new.tar"
            .split(' ')
    {
        assert_eq!(import(&fixture, source).unwrap(), image, "{source}");
    }
    assert_eq!(fixture.cache().image("app", &|step| panic!("{step:?}")).unwrap(), image);
}

#[test]
fn a_root_is_taken_as_it_is_even_if_it_looks_like_more() {
    let fixture = Fixture::new();
    let root = layout::tar(&[("etc/.wh.odd", "kept"), ("etc/odd", ""), ("manifest.json", "[]")]);
    fs::write(fixture.path("root.tar"), root).unwrap();
    fixture.sh("gzip -k root.tar && zstd -q root.tar");
    for source in ["root.tar", "root.tar.gz", "root.tar.zst"] {
        let image = import(&fixture, source).unwrap();
        assert_eq!(read(&image, "etc/.wh.odd"), "kept");
        assert_eq!((image.env(), image.user()), (&[][..], None));
    }
}

#[test]
fn gnu_tars_sparse_files_keep_their_bytes() {
    let fixture = Fixture::new();
    // More parts than fit in a GNU header and the record after it.
    fixture
        .sh("mkdir root && for n in $(seq 30); do truncate -s +64K root/f; echo $n >>root/f; done
        truncate -s +64K root/f && echo next >root/g");
    let expected = fs::read_to_string(fixture.path("root/f")).unwrap();
    for format in ["gnu", "posix"] {
        fixture.sh(&format!("tar cSf root.tar --hole-detection=raw -H {format} -C root f g"));
        assert!(fixture.path("root.tar").metadata().unwrap().len() < 500_000);
        let image = import(&fixture, "root.tar").unwrap();
        assert!(read(&image, "f") == expected, "{format}");
        assert_eq!(read(&image, "g"), "next\n");
    }
}

#[test]
fn any_damaged_part_is_refused_and_the_name_keeps_its_image() {
    let fixture = Fixture::new();
    let layout = Layout::sample(fixture.path("layout"));
    let image = import(&fixture, "layout").unwrap();
    for part in layout.parts() {
        let reason = format!("{} does not match", layout::hex_of(&part));
        while_damaged(&layout.0.join(layout::path(&part)), || {
            assert_refused(&fixture, "layout", &reason);
        });
    }
    skopeo(&fixture, "oci:layout docker-archive:old.tar");
    for (before, after) in [("lower", "LOWER"), ("app:staff", "root:root")] {
        fixture.sh(&format!("sed s/{before}/{after}/ old.tar >changed.tar"));
        assert_refused(&fixture, "changed.tar", "does not match that digest");
    }
    assert_eq!(fixture.shelf("images"), [image.id()]);
    assert_eq!(fixture.cache().cached_image("app").unwrap(), Some(image));
}

#[test]
fn what_is_no_image_for_this_host_is_refused_with_the_reason() {
    let fixture = Fixture::new();
    fs::write(fixture.path("root.tar"), layout::tar(&[("a", "1"), ("b", "2")])).unwrap();
    fixture.write("page.tar", "<html>Not found</html>");
    fixture.write("up/manifest.json", &json!([{"Config": format!("../{:064}", 0)}]).to_string());
    fixture.write(&format!("{:064}", 0), "{}");
    fixture.sh("mkdir folder && head -c 1024 root.tar >cut.tar && xz -k root.tar
        tar cf empty.tar -T /dev/null && gzip <root.tar | head -c -4 >cut.tar.gz");
    let [arm, two] = ["arm", "two"].map(|name| Layout(fixture.path(name)));
    arm.list(&[arm.image("arm64")]);
    two.list(&[two.image("amd64"), two.image("arm64")]);

    for (source, reason) in [
        ("absent", "No such file"),
        ("page.tar", "it is not a tar archive"),
        ("folder", "no OCI layout"),
        ("cut.tar", "cut short"),
        ("cut.tar.gz", "unexpected end"),
        ("root.tar.xz", "must be decompressed"),
        ("empty.tar", "holds no files"),
        ("arm", "is for linux/arm64"),
        ("two", "several images"),
        ("up", "lacks the file"),
    ] {
        assert_refused(&fixture, source, reason);
    }
    assert_eq!(fixture.shelf("images"), [""; 0]);
}

#[test]
fn a_name_may_not_be_a_templates_or_pass_for_a_digest() {
    let fixture = Fixture::new();
    let layout = Layout::sample(fixture.path("layout"));
    let import = |name| fixture.cache().import(&layout.0, name, &|_| {});
    for name in ["minimal", "node", "desktop", "", "-x", "a b", "a@sha256:0"] {
        assert!(matches!(import(name), Err(Error::BadName { .. })), "{name}");
    }
    let image = import("team/app:dev").unwrap();
    assert_eq!(fixture.cache().image("team/app:dev", &|_| {}).unwrap(), image);
    let message = fixture.cache().cached_image("typo").unwrap_err().to_string();
    assert!(message.contains(", team/app:dev;"), "{message}");
}
