//! Real Linux guests. These need hardware KVM or the lab, and a kernel in `CAGED_TEST_KERNEL`.

#![cfg(test)]

mod folders;
mod guest;
mod snapshots;

use std::fs::File;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use caged_vmm::{Disk, Exit, Vm};
use guest::{ECHO_PORT, Guest, builder, file_with, kernel_path, pattern};

const MIB: usize = 1 << 20;

fn memory_mib(guest: &Guest) -> usize {
    let meminfo = guest.text("cat /proc/meminfo");
    meminfo.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() / 1024
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// Sends `data`, closes that direction only, and returns all that comes back.
fn echo(mut stream: &UnixStream, data: &[u8]) -> Vec<u8> {
    let mut echoed = Vec::new();
    thread::scope(|scope| {
        scope.spawn(move || {
            stream.write_all(data).unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
        });
        stream.read_to_end(&mut echoed).unwrap();
    });
    echoed
}

#[test]
#[ignore = "needs KVM"]
fn the_smallest_vm_boots_has_entropy_and_reboots() {
    let guest = Guest::boot(builder().kernel_args("caged.test=yes"));
    assert_eq!(guest.text("cat /sys/devices/system/cpu/online"), "0");
    assert!((80..128).contains(&memory_mib(&guest)));
    assert!(guest.text("cat /proc/cmdline").ends_with(" caged.test=yes"));
    assert_eq!(guest.text("cat /sys/class/misc/hw_random/rng_current"), "virtio_rng.0");
    assert_ne!(guest.read("/dev/hwrng", 0, 1024), guest.read("/dev/hwrng", 0, 1024));

    guest.send("reboot");
    assert_eq!((&guest.control).read(&mut [0]).unwrap(), 0);
    assert_eq!(guest.vm.wait(), Exit::Reboot);
}

#[test]
#[ignore = "needs KVM"]
fn eight_vcpus_are_cores_of_one_socket_and_all_run() {
    let guest = Guest::boot(builder().vcpus(8).memory_mib(256));
    assert_eq!(guest.text("cat /sys/devices/system/cpu/online"), "0-7");
    let topology = "cat /sys/devices/system/cpu/cpu5/topology";
    assert_eq!(guest.text(&format!("{topology}/package_cpus_list")), "0-7");
    assert_eq!(guest.text(&format!("{topology}/core_cpus_list")), "5");
    guest.vm.pause().unwrap();
    guest.vm.resume().unwrap();
    for cpu in 0..8 {
        assert_eq!(guest.text(&format!("run-on {cpu}")), cpu.to_string());
    }
}

/// Linux allocates from the highest zone first, so the devices' buffers lie above the hole.
#[test]
#[ignore = "needs KVM"]
fn the_largest_memory_works_on_both_sides_of_the_hole() {
    let image = pattern(1, MIB);
    let disk = Disk::read_only(file_with(&image)).unwrap();
    let guest = Guest::boot(builder().memory_mib(8192).disk(disk));
    assert!((7900..8192).contains(&memory_mib(&guest)));
    assert!(guest.text("cat /proc/iomem").contains("100000000-23fffffff : System RAM"));
    assert!(guest.read("/dev/vda", 0, MIB) == image);
}

#[test]
#[ignore = "needs KVM"]
fn a_bzimage_boots() {
    let kernel = File::open(kernel_path().with_file_name("bzImage")).expect("a bzImage beside it");
    let guest = Guest::boot(Vm::builder(kernel).vcpus(3));
    assert_eq!(guest.text("cat /sys/devices/system/cpu/online"), "0-2");
}

#[test]
#[ignore = "needs KVM"]
fn a_panic_ends_its_own_vm_and_shows_on_the_console() {
    let (doomed, neighbour) = (Guest::boot(builder()), Guest::boot(builder()));
    doomed.send("exit");
    assert_eq!(doomed.vm.wait(), Exit::Panic);
    assert!(doomed.console().contains("Kernel panic - not syncing: Attempted to kill init"));
    assert_eq!(neighbour.text("run-on 0"), "0");
}

#[test]
#[ignore = "needs KVM"]
fn a_live_layer_takes_the_writes_and_can_be_frozen() {
    let mut expected = pattern(1, 4 * MIB);
    let (base, first) = (file_with(&expected), file_with(&[]));
    let copy = |file: &File| file.try_clone().unwrap();
    let guest = Guest::boot(
        builder()
            .disk(Disk::read_only(copy(&base)).unwrap())
            .disk(Disk::layered(copy(&base), vec![], copy(&first)).unwrap()),
    );
    assert!(guest.write("/dev/vda", 0, &[1; 512]).is_err());
    let data = pattern(2, 2 * MIB);
    guest.write("/dev/vdb", 1536, &data).unwrap();
    expected[1536..][..data.len()].copy_from_slice(&data);
    for (request, offset, len) in [("discard", MIB, MIB / 2), ("zero", 3 * MIB + 512, 9216)] {
        guest.ask(&format!("{request} /dev/vdb {offset} {len}")).unwrap();
        expected[offset..][..len].fill(0);
    }
    assert!(guest.read("/dev/vda", 0, 4 * MIB) == pattern(1, 4 * MIB));
    guest.vm.stop();
    assert_eq!(guest.vm.exit(), Some(Exit::Stopped));

    let disk = Disk::layered(base, vec![first], file_with(&[])).unwrap();
    assert!(Guest::boot(builder().disk(disk)).read("/dev/vda", 0, 4 * MIB) == expected);
}

#[test]
#[ignore = "needs KVM"]
fn vsock_carries_streams_both_ways_and_refuses_the_rest() {
    let guest = Guest::boot(builder().vcpus(2));
    let streams = [guest.connect(ECHO_PORT), guest.connect(ECHO_PORT)];
    thread::scope(|scope| {
        for (seed, stream) in (0..).zip(&streams) {
            let data = pattern(seed, 4 * MIB);
            scope.spawn(move || assert!(echo(stream, &data) == data));
        }
    });
    assert_eq!(guest.connect(8).read(&mut [0]).unwrap(), 0);
    for port in [1, 2] {
        assert!(guest.ask(&format!("connect {port}")).unwrap_err().contains("reset"));
    }
}

#[test]
#[ignore = "needs KVM"]
fn pauses_lose_no_data_and_leave_the_wall_clock_right() {
    let began = now();
    let guest = Guest::boot(builder());
    // Bounds on how far the guest's clock is behind, however long a round trip takes.
    let lag = || {
        let (before, reading) = (now(), guest.text("time").parse::<f64>().unwrap() / 1e6);
        before - reading..now() - reading
    };
    let (stream, data) = (guest.connect(ECHO_PORT), pattern(1, 2 * MIB));
    let at_first = lag();
    // Early in its boot Linux keeps time by ticks, which a slow host makes it miss.
    assert!(at_first.end > -0.1 && at_first.start < now() - began, "{at_first:?}");

    thread::scope(|scope| {
        let transfer = scope.spawn(|| echo(&stream, &data));
        while !transfer.is_finished() {
            guest.vm.pause().unwrap();
            guest.vm.resume().unwrap();
            thread::sleep(Duration::from_millis(20));
        }
        assert!(transfer.join().unwrap() == data);
    });
    guest.vm.pause().unwrap();
    thread::sleep(Duration::from_secs(2));
    guest.vm.resume().unwrap();

    let at_last = lag();
    let agree = at_last.start < at_first.end + 0.1 && at_first.start < at_last.end + 0.1;
    assert!(agree, "the lag went from {at_first:?} to {at_last:?} seconds");
}

#[test]
#[ignore = "needs KVM"]
fn many_vms_run_side_by_side() {
    let boot = |seed| builder().disk(Disk::read_only(file_with(&pattern(seed, 4096))).unwrap());
    let guests: Vec<_> = (0..6).map(|seed| Guest::boot(boot(seed))).collect();
    for (seed, guest) in (0..).zip(&guests) {
        assert!(guest.read("/dev/vda", 0, 4096) == pattern(seed, 4096));
    }
}
