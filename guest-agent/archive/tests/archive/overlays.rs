//! Packing and unpacking, one behaviour at a time.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::Path;

use caged_archive::EMPTY_LEN;
use rustix::fs::{XattrFlags, setxattr};

use crate::world::{
    Like, Sandbox, assert_same, describe, folder, in_namespace, join, names, tar, untar,
};

const IMAGE: &str = "mkdir -p etc usr/bin usr/share/doc; ln -s usr/bin bin; ln -s /etc usr/etc
    echo old > etc/config; echo tool > usr/bin/tool; echo text > usr/share/doc/readme";

const AWKWARD: &str = r#"mkdir -p w/.wh.folder; cd w; long=$(printf %0200d 0)
    mkdir -p $long/$long; echo deep > $long/$long/$long; ln -s $long/$long link
    echo a > .wh.x; echo b > .wh..wh..opq; echo c > .wh.folder/c; echo d > ../.caged-snapshot.json
    echo e > "$(printf 'not \377 text\nat all')"; echo f > "$long$(printf '\377')"
    echo g > one; ln one two; ln one $long/three; mkfifo -m 666 fifo
    echo h > setuid; chmod 6755 setuid; mkdir -m 1777 sticky
    touch -d '2001-02-03 04:05:06.123456789' one; touch -h -d @86400 link
    echo start > sparse; truncate -s 64G sparse; echo end >> sparse; truncate -s 1G hole"#;

/// `cap_net_raw=ep`.
const CAPABILITY: [u8; 20] = [1, 0, 0, 2, 0, 32, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// Gives user 0 every right, besides the owner, the group, the mask and the others.
fn acl() -> Vec<u8> {
    let entry = |tag: u8| [[tag, 0, 7, 0], if tag == 2 { [0; 4] } else { [255; 4] }].concat();
    [vec![2, 0, 0, 0], [1, 2, 4, 16, 32].map(entry).concat()].concat()
}

fn make_awkward_files(sandbox: &Sandbox) {
    sandbox.sh(AWKWARD);
    let set = |path, name, value: &[u8]| {
        setxattr(sandbox.root.join(path), name, value, XattrFlags::empty()).unwrap();
    };
    set("w/one", "user.a=b%3D", b"two\nlines\0");
    set("w/one", "system.posix_acl_access", &acl());
    set("w/sticky", "system.posix_acl_default", &acl());
    set("w/setuid", "security.capability", &CAPABILITY);
}

fn in_container(body: impl FnOnce(Sandbox, Sandbox)) {
    in_namespace(Like::Container, || {
        let image = folder(IMAGE);
        body(Sandbox::new(Like::Container, &image), Sandbox::new(Like::Container, &image));
    });
}

#[test]
fn awkward_files_survive() {
    in_container(|mut from, to| {
        make_awkward_files(&from);
        from.sh("rm -r etc/config usr/share/doc bin; mkdir bin etc/config; touch -d @-1.5 w/.wh.x");
        let archive = join(&[from.pack()]);
        assert!(archive.len() < 64 << 10, "{} bytes", archive.len());
        to.unpack(&archive);
        assert_same(&to.files(), &from.files());
        assert_eq!(to.sh("tail -c 4 w/sparse"), "end\n");
        assert!(to.root.join("w/sparse").metadata().unwrap().blocks() < 1024);
    });
}

#[test]
fn gnu_tar_extracts_the_same_files() {
    in_container(|mut from, _| {
        make_awkward_files(&from);
        let to = folder(":");
        untar(
            &join(&[from.pack()]),
            to.path(),
            &["-xp", "--delay-directory-restore", "--xattrs", "--xattrs-include=*"],
        );
        assert_same(&describe(&to.path().join("w")), &describe(&from.root.join("w")));
    });
}

#[test]
fn only_what_changed_is_packed() {
    in_container(|mut sandbox, _| {
        assert_eq!(sandbox.pack(), vec![0; EMPTY_LEN.try_into().unwrap()]);
        sandbox.sh("mkdir w; echo a > w/a; echo b > w/b; ln w/b w/c; touch w/d; : >> usr/bin/tool");
        assert_eq!(names(&sandbox.pack()), "w/ w/a w/d w/b w/c");
        assert_eq!(sandbox.pack().len() as u64, EMPTY_LEN);
        sandbox.sh("echo B > w/c; rm w/d etc/config");
        assert_eq!(names(&sandbox.pack()), "etc/ etc/.wh.config w/ w/.wh.d w/b w/c");
        assert_eq!(sandbox.pack().len() as u64, EMPTY_LEN);
    });
}

#[test]
fn a_change_straight_after_a_run_is_in_the_next() {
    in_container(|mut sandbox, _| {
        let file = File::create(sandbox.root.join("counter")).unwrap();
        for count in 1..=50 {
            file.write_all_at(&[count], 0).unwrap();
            let archive = sandbox.pack();
            assert_eq!(archive[archive.len() - 3 * 512], count);
        }
    });
}

/// Runs a script when the first bytes arrive.
struct Meddler<'a>(Vec<u8>, &'a Sandbox, &'a str);

impl Write for Meddler<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.sh(std::mem::take(&mut self.2));
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn what_changes_during_a_run_is_right_after_the_next() {
    in_container(|mut from, to| {
        from.sh("touch 1; ln 1 2; seq 200000 > big; mkdir gone; touch gone/a later");
        let mut out =
            Meddler(Vec::new(), &from, "truncate -s 9 big; rm -r 1 gone later; mkdir later");
        let index = from.overlay.pack(&[], &HashSet::new(), &mut out).unwrap();
        let first = out.0;
        from.index = index;
        to.unpack(&join(&[first, from.pack()]));
        assert_same(&to.files(), &from.files());
    });
}

#[test]
fn a_restore_undoes_changes_and_leaves_the_rest_in_place() {
    in_container(|mut sandbox, _| {
        sandbox.sh("mkdir w; echo same > w/same; ln w/same w/twin; seq 100000 > w/forged");
        let (archive, files) = (sandbox.pack(), sandbox.files());
        let inodes = sandbox.sh("stat -c %i w w/same");
        sandbox.sh(
            "rm -r usr/share; echo new > etc/config; chmod 700 usr; mkdir -p $(yes d/ | head -n 1500 | tr -d '\n')
            cp -p w/forged was; printf x | dd of=w/forged bs=1 seek=300000 conv=notrunc; touch -r was w/forged",
        );
        sandbox.unpack(&archive);
        assert_same(&sandbox.files(), &files);
        assert_eq!(sandbox.sh("stat -c %i w w/same"), inodes);

        sandbox.index.clear();
        assert_eq!(sandbox.pack(), archive, "copies of the image's files are no change");
    });
}

#[test]
fn a_truncated_archive_changes_nothing() {
    in_container(|mut from, to| {
        from.sh("echo new > etc/config; seq 1000 > numbers");
        to.sh("echo mine > mine");
        let (archive, files) = (from.pack(), to.files());
        for len in (0..archive.len()).step_by(256) {
            assert!(to.overlay.unpack(&archive[..len], &[]).is_err(), "{len} bytes");
            assert_same(&to.files(), &files);
        }
    });
}

#[test]
fn mounts_sockets_and_kept_paths_are_left_alone() {
    in_container(|mut from, to| {
        let mount = "mkdir -p mnt/live sys; mount -t tmpfs none mnt/live; touch sys/file";
        from.sh(&format!("{mount}; touch mnt/live/theirs; echo theirs > etc/config"));
        to.sh(&format!("{mount}; touch mnt/live/ours; echo ours > etc/config; mkdir run"));
        let _sockets = [from.root.join("socket"), to.root.join("run/socket")]
            .map(|path| UnixListener::bind(path).unwrap());
        let archive = from.pack();
        assert_eq!(names(&archive), "etc/config mnt/");

        let intruder = tar("mkdir -p mnt/live sys; touch mnt/live/x sys/x .wh.run", ".");
        for archive in [archive, intruder, join(&[[0; 1024]])] {
            to.overlay.unpack(&*archive, &["etc/config"]).unwrap();
            let found = to.sh("find mnt run sys ! -type d; cat etc/config");
            assert_eq!(found, "mnt/live/ours\nrun/socket\nsys/file\nours\n");
        }
    });
}

#[test]
fn a_folder_with_no_entry_may_be_a_link_of_the_image_but_stays_in_the_root() {
    in_container(|_, to| {
        let outside = folder(":");
        std::os::unix::fs::symlink(outside.path(), to.root.join("out")).unwrap();
        let files = "bin/added usr/etc/caged-test-file out/file";
        to.unpack(&tar(&format!("mkdir -p bin usr/etc out; touch {files}"), files));
        to.sh("test -L bin; test ! -L out; ls usr/bin/added etc/caged-test-file out/file");
        assert!(!Path::new("/etc/caged-test-file").exists());
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    });
}

#[test]
fn an_archive_applies_to_another_image() {
    in_container(|mut from, _| {
        from.sh("rm usr/share/doc/readme; echo new > usr/bin/tool; mkdir w; touch w/ours");
        let other = folder("mkdir w; touch w/theirs");
        let to = Sandbox::new(Like::Container, &other);
        to.unpack(&from.pack());
        assert_eq!(to.sh("ls w; cat usr/bin/tool"), "ours\ntheirs\nnew\n");
    });
}

#[test]
fn an_opaque_folder_hides_the_images() {
    in_container(|_, to| {
        let opaque = tar("mkdir usr; touch usr/.wh..wh..opq usr/new", "usr/.wh..wh..opq usr/new");
        to.unpack(&join(&[opaque]));
        assert_eq!(to.sh("ls -A usr"), "new\n");
    });
}

#[test]
#[ignore = "needs root"]
fn as_root_a_microvms_files_are_the_same_in_a_container() {
    in_namespace(Like::Vm, || {
        let image = folder(IMAGE);
        let (mut from, mut to) =
            (Sandbox::new(Like::Vm, &image), Sandbox::new(Like::Container, &image));
        make_awkward_files(&from);
        from.sh("mknod -m 666 null c 1 3; chown -h 3000000:70000 w/link w/one; mv usr/share moved");
        let namespaced = [&[1, 0, 0, 3], &CAPABILITY[4..], &[9, 9, 0, 0]].concat();
        let (program, name) = (from.root.join("w/setuid"), "security.capability");
        let set = |value: &[u8]| setxattr(&program, name, value, XattrFlags::empty()).unwrap();
        set(&namespaced);
        to.unpack(&from.pack());
        set(&CAPABILITY);
        assert_same(&to.files(), &from.files());

        from.unpack(&to.pack());
        assert_same(&to.files(), &from.files());
        assert_eq!(
            to.sh("stat -c %u:%g w/link; cat null moved/doc/readme"),
            "3000000:70000\ntext\n"
        );
    });
}

#[test]
#[ignore = "needs root"]
fn as_root_a_change_through_one_of_the_images_hard_links_reaches_the_others() {
    in_namespace(Like::Vm, || {
        let image = folder("mkdir a b; echo old > a/x; ln a/x b/y; ln a/x b/z; echo old > plain");
        let (mut from, to) = (Sandbox::new(Like::Vm, &image), Sandbox::new(Like::Vm, &image));
        let original = from.files();
        from.sh("echo new > plain");
        let first = from.pack();
        assert!(!from.index.windows(3).any(|bytes| bytes == b"b/y"), "the image was walked");

        from.sh("echo new > a/x; rm a/x");
        to.unpack(&join(&[first, from.pack()]));
        assert_same(&to.files(), &from.files());
        from.unpack(&[0; 1024]);
        assert_same(&from.files(), &original);
    });
}
