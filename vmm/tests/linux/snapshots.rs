//! Saving, cloning and paging out Linux guests, and getting their free memory back.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::time::{Duration, Instant};
use std::{slice, thread};

use caged_vmm::{Disk, Save, Vm, VmBuilder, VmRestorer, merge_snapshots};

use crate::MIB;
use crate::guest::{ECHO_PORT, Guest, builder, file_with, pattern};

/// No other test has this much memory, which tells the VM's mappings from theirs.
const MEASURED_MIB: u32 = 262;

fn share(files: &[File]) -> Vec<File> {
    files.iter().map(|file| file.try_clone().unwrap()).collect()
}

/// Leaves the VM paused.
fn save(guest: &Guest, what: Save) -> File {
    let file = file_with(&[]);
    guest.vm.pause().unwrap();
    guest.vm.save(&file, what).unwrap();
    file
}

fn mib_of(file: &File) -> u64 {
    file.metadata().unwrap().len() >> 20
}

fn uptime(guest: &Guest) -> f64 {
    guest.text("cat /proc/uptime").split(' ').next().unwrap().parse().unwrap()
}

fn assert_echoes(mut stream: &UnixStream) {
    let mut answer = [0; 4];
    stream.write_all(b"ping").unwrap();
    stream.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"ping");
}

/// The anonymous memory in the one VM that has `MEASURED_MIB`. Guest RAM is left out of forks, so
/// it shows as a stretch of mappings with that flag.
fn anonymous_mib() -> u64 {
    let smaps = fs::read_to_string("/proc/self/smaps").unwrap();
    let field = |name| {
        let values = smaps.lines().filter_map(move |line| line.strip_prefix(name));
        values.map(|value| value.trim().trim_end_matches(" kB"))
    };
    let kib = |name| field(name).map(|value| value.parse::<u64>().unwrap());
    let is_ram = field("VmFlags:").map(|flags| flags.contains("dc"));
    let mappings: Vec<_> = is_ram.zip(kib("Size:").zip(kib("Anonymous:"))).collect();
    let stretches = mappings.split(|(is_ram, _)| !is_ram).map(|stretch| {
        stretch.iter().fold((0, 0), |(size, anonymous), (_, (s, a))| (size + s, anonymous + a))
    });
    let ours: Vec<_> =
        stretches.filter(|(size, _)| size >> 10 == u64::from(MEASURED_MIB)).collect();
    assert_eq!(ours.len(), 1);
    ours[0].1 >> 10
}

/// The limit only turns a hang into a failure.
fn wait_for_anonymous_mib(most: u64) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while anonymous_mib() > most {
        assert!(Instant::now() < deadline, "{} MiB, not {most}", anonymous_mib());
        thread::sleep(Duration::from_millis(500));
    }
}

/// Linux allocates from the highest zone first, so the held memory lies above the hole.
#[test]
#[ignore = "needs KVM"]
fn clones_carry_on_with_memory_vectors_timers_and_clock_and_then_diverge() {
    let guest = Guest::boot(builder().vcpus(2).memory_mib(3200));
    let connection = guest.connect(ECHO_PORT);
    assert_echoes(&connection);
    for command in ["fill 1 7", "hold-vector", "sleeper 3000"] {
        guest.ask(command).unwrap();
    }
    let (began, before) = (Instant::now(), uptime(&guest));
    let chain = [save(&guest, Save::Whole)];
    let until_saved = began.elapsed();
    guest.vm.resume().unwrap();
    assert_echoes(&connection);
    assert_eq!(guest.text("join"), "2");
    drop(guest);

    let clones = [1, 2].map(|mark| {
        let began = Instant::now();
        let clone = Guest::restore(Vm::restorer(share(&chain)));
        let (gained, passed) = (uptime(&clone) - before, until_saved + began.elapsed());
        assert!((0.0..passed.as_secs_f64() + 0.1).contains(&gained), "{gained} s in {passed:?}");
        assert_eq!(clone.text("join"), "2");
        assert_eq!(clone.text("marks"), "[7]");
        clone.ask(&format!("fill 1 {mark}")).unwrap();
        clone
    });
    for (mark, clone) in (1..).zip(&clones) {
        assert_eq!(clone.text("marks"), format!("[{mark}]"));
        assert_eq!([clone.text("run-on 0"), clone.text("run-on 1")], ["0", "1"]);
        assert_echoes(&clone.connect(ECHO_PORT));
    }
}

#[test]
#[ignore = "needs KVM"]
fn a_chain_holds_what_guest_and_devices_wrote_and_the_disk_forks_with_it() {
    let (image, data) = (pattern(1, MIB), pattern(2, 8192));
    let (base, layers) = (file_with(&image), [(); 3].map(|()| file_with(&[])));
    let copy = |file: &File| file.try_clone().unwrap();
    let disk = |frozen: &[File], live| Disk::layered(copy(&base), share(frozen), live).unwrap();
    let guest = Guest::boot(builder().disk(disk(&[], copy(&layers[0]))));
    guest.write("/dev/vda", 0, &data[..4096]).unwrap();
    let mut chain = vec![save(&guest, Save::Changes)];
    guest.vm.freeze_disk(0, copy(&layers[1])).unwrap();
    guest.vm.resume().unwrap();

    // While the disk is open its pages stay in the guest's cache, which only the device wrote.
    guest.ask("keep-open /dev/vda").unwrap();
    guest.write("/dev/vda", 4096, &data[4096..]).unwrap();
    let expected = [&data[..], &image[8192..]].concat();
    assert!(guest.read("/dev/vda", 0, MIB) == expected);
    chain.push(save(&guest, Save::Changes));
    assert!(mib_of(&chain[1]) < mib_of(&chain[0]) / 2);
    guest.vm.freeze_disk(0, copy(&layers[2])).unwrap();
    let merged = file_with(&[]);
    Disk::merge(&base, &layers[..2], &merged).unwrap();
    guest.vm.replace_frozen(0, vec![copy(&merged)]).unwrap();
    guest.vm.resume().unwrap();
    guest.write("/dev/vda", 0, &[9; 4096]).unwrap();

    let child =
        Guest::restore(Vm::restorer(share(&chain)).disk(disk(&layers[..2], file_with(&[]))));
    assert!(child.read("/dev/vda", 0, MIB) == expected);
    child.ask("fill 2 5").unwrap();
    let whole = file_with(&[]);
    merge_snapshots(&chain, &whole).unwrap();
    let restorer = Vm::restorer(vec![whole, save(&child, Save::Changes)]);
    let grandchild = Guest::restore(restorer.disk(disk(slice::from_ref(&merged), file_with(&[]))));
    assert_eq!(grandchild.text("marks"), "[5]");
    grandchild.ask("keep-open /dev/null").unwrap();
    assert!(grandchild.read("/dev/vda", 0, MIB) == expected);
    guest.ask("keep-open /dev/null").unwrap();
    assert!(guest.read("/dev/vda", 0, 8192) == [&[9; 4096], &data[4096..]].concat());
}

#[test]
#[ignore = "needs KVM"]
fn freed_and_paged_out_memory_goes_back_to_the_host() {
    let guest = Guest::boot(builder().memory_mib(MEASURED_MIB));
    let connection = guest.connect(ECHO_PORT);
    let fill_and_free = |mib: u64| {
        guest.ask(&format!("fill {mib} 1")).unwrap();
        let full = anonymous_mib();
        assert!(full >= mib, "{full} MiB");
        guest.ask("fill 0 0").unwrap();
        wait_for_anonymous_mib(full - mib / 2);
    };
    fill_and_free(100);

    guest.ask("fill 16 2").unwrap();
    let mut chain = vec![save(&guest, Save::Whole)];
    assert!(anonymous_mib() >= 16);
    guest.vm.page_out(share(&chain)).unwrap();
    assert_eq!(anonymous_mib(), 0);
    guest.vm.resume().unwrap();
    assert_echoes(&connection);
    assert_eq!(guest.text("marks"), "[2]");

    // The guest now writes to pages that the snapshot backs, frees them, and uses some again.
    guest.ask("fill 0 0").unwrap();
    fill_and_free(24);
    guest.ask("fill 4 4").unwrap();
    chain.push(save(&guest, Save::Changes));
    drop(guest);
    assert_eq!(Guest::restore(Vm::restorer(chain)).text("marks"), "[4]");
}

/// The network is the twentieth device, so it shares its interrupt with the first disk.
#[test]
#[ignore = "needs KVM"]
fn the_most_devices_are_restored_in_their_places() {
    let disks = || (0..16).map(|seed| Disk::read_only(file_with(&pattern(seed, 4096))).unwrap());
    let network = || UnixDatagram::pair().unwrap().0.into();
    let guest = Guest::boot(disks().fold(builder(), VmBuilder::disk).network(network(), 9000));
    assert_eq!(guest.text("cat /sys/class/net/eth0/mtu"), "9000");
    let chain = [save(&guest, Save::Whole)];
    let restorer =
        |mtu| disks().fold(Vm::restorer(share(&chain)), VmRestorer::disk).network(network(), mtu);
    assert!(restorer(1500).restore().unwrap_err().to_string().contains("its net device"));
    let clone = Guest::restore(restorer(9000));
    assert!(clone.read("/dev/vda", 0, 4096) == pattern(0, 4096));
    assert!(clone.read("/dev/vdp", 0, 4096) == pattern(15, 4096));
}
