//! The monitor, with guests of a few instructions or none.

#![cfg(test)]

mod programs;
mod refusals;
mod snapshots;

use std::io::{Read, Seek};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use caged_vmm::{DEFAULT_KERNEL_ARGS, Disk, Error, Exit, Vm, VmBuilder};
use programs::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

fn builder(program: &Program) -> VmBuilder {
    Vm::builder(file_with(&vmlinux(program)))
}

fn layered_disk() -> Disk {
    Disk::layered(file_with(&[0; 4096]), vec![], file_with(&[])).unwrap()
}

/// The limit only turns a hang into a failure.
fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

fn has_ended(vm: &Vm) -> bool {
    let mut ended = [PollFd::from_borrowed_fd(vm.ended(), PollFlags::IN)];
    poll(&mut ended, Some(&Timespec::default())).unwrap() == 1
}

fn exit_of(vm: &Vm) -> Exit {
    wait_until("the end", || has_ended(vm));
    vm.exit().unwrap()
}

fn wait_for_output(vm: &Vm) {
    let before = vm.console();
    wait_until("more output", || vm.console() != before);
}

/// The threads of this process: their names and their status files.
fn threads() -> Vec<(String, String)> {
    let statuses = fs::read_dir("/proc/self/task").unwrap();
    let statuses =
        statuses.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    statuses.map(|status| (status.split_whitespace().nth(1).unwrap().to_owned(), status)).collect()
}

/// Runs `check` in a process where nothing else makes threads, descriptors or mappings.
fn alone(check: fn()) {
    if env::var_os("CAGED_TEST_ALONE").is_some() {
        return check();
    }
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--ignored", "--exact", thread::current().name().unwrap()]);
    let output = again.env("CAGED_TEST_ALONE", "1").env("MALLOC_ARENA_MAX", "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{report}");
}

#[test]
#[ignore = "needs KVM"]
fn both_kernel_formats_get_their_command_line_and_initramfs() {
    for kernel in [vmlinux(&REPORT_AND_REBOOT), bzimage(&REPORT_AND_REBOOT)] {
        let (mut kernel, mut initramfs) = (file_with(&kernel), file_with(b"archive"));
        let positions = [&mut kernel, &mut initramfs].map(|file| file.stream_position().unwrap());
        let builder = Vm::builder(kernel.try_clone().unwrap()).kernel_args("-- last");
        let vm = builder.initramfs(initramfs.try_clone().unwrap()).boot().unwrap();
        assert_eq!(exit_of(&vm), Exit::Reboot);
        let devices = "virtio_mmio.device=4K@0xd0000000:5 virtio_mmio.device=4K@0xd0001000:6 \
                       virtio_mmio.device=4K@0xd0002000:7";
        let expected = format!("{DEFAULT_KERNEL_ARGS} {devices} -- last\0archive");
        assert_eq!(String::from_utf8(vm.console()).unwrap(), expected);
        assert_eq!([kernel, initramfs].map(|mut file| file.stream_position().unwrap()), positions);
    }
}

#[test]
#[ignore = "needs KVM"]
fn the_console_is_streamed_and_a_full_stream_holds_nothing_up() {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let vm = builder(&COUNT).console_stream(theirs).boot().unwrap();
    wait_until("more output than a socket holds", || vm.console().len() > 5000);
    vm.stop();
    let mut start = [0; 4];
    ours.read_exact(&mut start).unwrap();
    assert_eq!(start, [0, 1, 2, 3]);
    ours.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
#[ignore = "needs KVM"]
fn a_triple_fault_ends_all_vcpus_and_closes_the_streams() {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let vm = builder(&TRIPLE_FAULT).vcpus(4).vsock_accept(1, theirs).boot().unwrap();
    assert_eq!(ours.read(&mut [0]).unwrap(), 0);
    assert!(has_ended(&vm));
    vm.stop();
    assert_eq!(vm.exit(), Some(Exit::TripleFault));
    assert!(matches!(vm.pause(), Err(Error::Ended(Exit::TripleFault))));
    assert!(matches!(vm.vsock_connect(1, ours), Err(Error::Ended(Exit::TripleFault))));
}

#[test]
#[ignore = "needs KVM"]
fn a_malformed_queue_ends_its_own_vm_only() {
    let neighbour = builder(&COUNT).disk(layered_disk()).boot().unwrap();
    let vm = builder(&LOOPING_CHAIN).disk(layered_disk()).boot().unwrap();
    let exit = exit_of(&vm);
    assert!(matches!(exit, Exit::DeviceFault(_)));
    assert!(exit.to_string().contains("block device: malformed queue: a chain loops"), "{exit}");
    wait_for_output(&neighbour);
    assert!(!has_ended(&neighbour));
}

#[test]
#[ignore = "needs KVM"]
fn a_spinning_or_halted_guest_can_be_paused_and_stopped() {
    for (program, pause_at_the_end) in [(&SPIN, false), (&HALT, false), (&SPIN, true)] {
        let vm = builder(program).vcpus(2).boot().unwrap();
        wait_until("the first byte", || !vm.console().is_empty());
        for _ in 0..50 {
            [vm.pause(), vm.pause(), vm.resume(), vm.resume()].into_iter().for_each(Result::unwrap);
        }
        if pause_at_the_end {
            vm.pause().unwrap();
        }
        assert_eq!(vm.exit(), None);
        vm.stop();
        vm.stop();
        assert_eq!(exit_of(&vm), Exit::Stopped);
    }
}

#[test]
#[ignore = "needs KVM"]
fn a_pause_holds_the_guest_and_loses_no_access() {
    let vm = builder(&COUNT).boot().unwrap();
    for _ in 0..30 {
        vm.pause().unwrap();
        let held = vm.console();
        thread::sleep(Duration::from_millis(2));
        assert!(vm.console() == held);
        vm.resume().unwrap();
        wait_until("more output", || vm.console() != held);
    }
    assert!(vm.console().array_windows().all(|[this, next]| this.wrapping_add(1) == *next));
}

#[test]
#[ignore = "needs KVM"]
fn pause_resume_and_stop_may_race() {
    for _ in 0..10 {
        let vm = builder(&COUNT).vcpus(2).boot().unwrap();
        thread::scope(|scope| {
            for call in [Vm::pause, Vm::resume] {
                let vm = &vm;
                scope.spawn(move || {
                    let error = (0..1000).find_map(|_| call(vm).err());
                    assert!(matches!(error, None | Some(Error::Ended(Exit::Stopped))), "{error:?}");
                });
            }
            vm.stop();
        });
        assert_eq!(vm.exit(), Some(Exit::Stopped));
    }
}

#[test]
#[ignore = "needs KVM"]
fn every_thread_has_a_filter_and_the_caller_has_no_new_one() {
    alone(|| {
        let filters = |status: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:"));
            line.unwrap().trim().parse::<u32>().unwrap()
        };
        let own_filters = || filters(&fs::read_to_string("/proc/thread-self/status").unwrap());
        let before = own_filters();
        let _vm = builder(&HALT).vcpus(2).disk(layered_disk()).boot().unwrap();
        let mut ours = threads();
        ours.retain(|(name, _)| name.starts_with("caged-"));
        ours.sort();
        let names: Vec<_> = ours.iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["caged-disk0", "caged-io", "caged-vcpu0", "caged-vcpu1"]);
        assert!(ours.iter().all(|(_, status)| filters(status) == before + 1));
        assert_eq!(own_filters(), before);
    });
}

#[test]
#[ignore = "needs KVM"]
fn nothing_outlives_a_vm_however_it_ends() {
    alone(|| {
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        // The C library keeps a few small thread stacks for reuse.
        let mappings = || {
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            let is_the_vms = |line: &&str| {
                let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
                let address = |text| u64::from_str_radix(text, 16).unwrap();
                line.contains("kvm") || address(end) - address(start) >= 128 << 20
            };
            maps.lines().filter(is_the_vms).count()
        };
        let before = (threads().len(), descriptors(), mappings());
        for program in [&SPIN, &TRIPLE_FAULT, &LOOPING_CHAIN, &REPORT_AND_REBOOT] {
            let (_, theirs) = UnixStream::pair().unwrap();
            let builder = builder(program).vcpus(2).disk(layered_disk()).vsock_accept(1, theirs);
            let vm = builder.boot().unwrap();
            wait_until("a sign of life", || has_ended(&vm) || !vm.console().is_empty());
            assert!(descriptors() > before.1 && mappings() > before.2);
            drop(vm);
            assert_eq!((descriptors(), mappings()), (before.1, before.2));
            // A joined thread stays listed for a moment.
            wait_until("the threads' end", || threads().len() == before.0);
        }
    });
}
