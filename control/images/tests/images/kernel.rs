use std::cell::RefCell;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use caged_images::{Error, Progress};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::fixture::{Fixture, eventually, is_running};

const TARBALL: &str = "my linux.tar.gz";

/// Packs a source tree whose `olddefconfig` and `vmlinux` run the given shell commands. They find
/// the fixture in `$(OUT)`, where each compilation adds its directory to the file `trees`.
fn source(fixture: &Fixture, olddefconfig: &str, compile: &str) {
    let out = fixture.path("");
    let makefile = format!(
        "OUT := {}\n\
         tinyconfig: ; @echo CONFIG_TINY=y >.config\n\
         olddefconfig: ; @{olddefconfig}\n\
         prepare: ; @true\n\
         a.o b.o: ; @echo '  CC      $@'\n\
         vmlinux: a.o b.o ; @pwd >>$(OUT)/trees; {compile}; echo kernel >$@\n\
         bzImage: vmlinux ; @mkdir arch/x86/boot; echo small >arch/x86/boot/$@\n",
        out.display()
    );
    fixture.write("linux 6.12/Makefile", &makefile);
    fixture.write("linux 6.12/arch/x86/Kconfig", "");
    pack(fixture, "linux 6.12");
}

fn pack(fixture: &Fixture, dir: &str) {
    let status =
        Command::new("tar").args(["czf", TARBALL, dir]).current_dir(fixture.path("")).status();
    assert!(status.unwrap().success());
}

fn build(fixture: &Fixture) -> Result<PathBuf, Error> {
    fixture.cache().build_kernel(Some(&fixture.path(TARBALL)), &|_| {})
}

fn refusal(fixture: &Fixture) -> String {
    let message = build(fixture).unwrap_err().to_string();
    assert!(!message.contains('\n'), "{message}");
    assert_eq!(fixture.cache().cached_kernel(), None);
    message
}

#[test]
fn a_build_reports_progress_and_keeps_only_the_kernel_and_its_config() {
    let fixture = Fixture::new();
    source(&fixture, "true", "true");
    let cache = fixture.cache();
    assert_eq!(cache.cached_kernel(), None);
    assert!(!cache.dir().exists());

    let advances = RefCell::new(Vec::new());
    let record = |progress: Progress<'_>| match progress {
        Progress::Step(_) => advances.borrow_mut().clear(),
        Progress::Advance { done, total } => advances.borrow_mut().push((done, total)),
    };
    let kernel = cache.build_kernel(Some(&fixture.path(TARBALL)), &record).unwrap();

    assert_eq!(advances.take(), [(1, 2), (2, 2)]);
    assert_eq!(fs::read(&kernel).unwrap(), b"kernel\n");
    assert_eq!(fs::read(kernel.with_file_name("bzImage")).unwrap(), b"small\n");
    let config = fs::read_to_string(kernel.with_file_name("config")).unwrap();
    assert!(config.starts_with("CONFIG_TINY=y\n") && config.contains("\nCONFIG_EROFS_FS=y\n"));
    assert_eq!(fixture.shelf("kernels").len(), 1);
    assert!(!Path::new(&fixture.lines("trees")[0]).exists());
    assert_eq!(cache.cached_kernel().as_ref(), Some(&kernel));
    assert_eq!(cache.build_kernel(None, &|step| panic!("{step:?}")).unwrap(), kernel);
}

#[test]
fn a_second_build_waits_for_the_first_and_shares_its_kernel() {
    let fixture = Fixture::new();
    let wait = "for i in `seq 600`; do [ -e $(OUT)/waiting ] && break; sleep 0.1; done";
    source(&fixture, "true", wait);
    thread::scope(|scope| {
        let first = scope.spawn(|| build(&fixture).unwrap());
        fixture.lines("trees");
        let second = fixture.cache().build_kernel(Some(&fixture.path(TARBALL)), &|progress| {
            assert_eq!(progress, Progress::Step("Waiting for another build to finish"));
            fixture.write("waiting", "");
        });
        assert_eq!(second.unwrap(), first.join().unwrap());
    });
    assert!(fixture.path("waiting").exists());
    assert_eq!(fixture.lines("trees").len(), 1);
}

fn interrupt_with(signal: Signal) {
    if let Some(fixture) = Fixture::of_parent() {
        panic!("the build was not interrupted: {:?}", build(&fixture));
    }
    let fixture = Fixture::new();
    source(&fixture, "true", "trap '' INT TERM; sleep 120 & echo $$! >$(OUT)/tool; wait");
    let mut builder = fixture.spawn();
    let tool = fixture.lines("tool").remove(0);
    assert!(is_running(&tool));

    kill_process_group(Pid::from_child(&builder), signal).unwrap();
    builder.wait().unwrap();

    eventually("the tool to end", || !is_running(&tool));
    eventually("an empty cache", || fixture.shelf("kernels").is_empty());
    assert!(!Path::new(&fixture.lines("trees")[0]).exists());
    source(&fixture, "true", "true");
    assert_eq!(fs::read(build(&fixture).unwrap()).unwrap(), b"kernel\n");
}

#[test]
fn a_terminated_build_leaves_no_tool_and_no_file() {
    interrupt_with(Signal::TERM);
}

#[test]
fn a_killed_build_leaves_no_tool_and_no_file() {
    interrupt_with(Signal::KILL);
}

#[test]
fn the_next_build_sweeps_what_a_power_cut_left() {
    let fixture = Fixture::new();
    source(&fixture, "true", "true");
    let shelf = fixture.cache().dir().join("kernels");
    fs::create_dir_all(shelf.join(".partial/half")).unwrap();
    fixture.write("caged-build-old/file", "");
    symlink(fixture.path("caged-build-old"), shelf.join(".scratch")).unwrap();

    let kernel = build(&fixture).unwrap();
    assert!(!kernel.with_file_name("half").exists());
    assert!(!fixture.path("caged-build-old").exists());
    assert_eq!(fixture.shelf("kernels").len(), 1);
}

#[test]
fn an_option_that_kconfig_drops_fails_the_build() {
    let fixture = Fixture::new();
    source(&fixture, "sed -i /CONFIG_FANOTIFY=/d .config", "true");
    assert!(refusal(&fixture).contains("does not accept CONFIG_FANOTIFY=y;"));
}

#[test]
fn a_failed_compilation_names_its_error_and_its_log() {
    let fixture = Fixture::new();
    source(&fixture, "true", "echo 'a.c:1: error: broken' >&2; exit 1");
    let log = fixture.cache().dir().join("kernels/failed.log");
    let expected =
        format!("make failed (a.c:1: error: broken); its full output is in {}", log.display());
    assert_eq!(refusal(&fixture), expected);
    assert!(fs::read_to_string(log).unwrap().contains("CC      a.o"));
    assert_eq!(fixture.shelf("kernels"), ["failed.log"]);
}

#[test]
fn a_file_that_is_no_archive_is_refused_before_anything_is_written() {
    let fixture = Fixture::new();
    assert!(refusal(&fixture).contains("No such file"));
    fixture.write(TARBALL, "<html>Not found</html>");
    assert!(refusal(&fixture).contains("is not a kernel source tarball (it is not a tar archive)"));
    assert!(!fixture.cache().dir().exists());
}

#[test]
fn a_cut_or_foreign_archive_is_refused_and_leaves_nothing() {
    let fixture = Fixture::new();
    fixture.write("other/README", "Something else");
    pack(&fixture, "other");
    assert!(refusal(&fixture).contains("it holds no Linux source tree"));

    let whole = fs::read(fixture.path(TARBALL)).unwrap();
    fs::write(fixture.path(TARBALL), &whole[..whole.len() / 2]).unwrap();
    assert!(refusal(&fixture).contains("unexpected end of file"));
    assert_eq!(fixture.shelf("kernels"), [""; 0]);
}
